# From the repository's root: docker build -f deploy/Dockerfile -t gramfold .
FROM python:3.13-slim

COPY pyproject.toml README.md /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[azure,dashboard,s3]" \
    && rm -r /source \
    && useradd --uid 1000 --create-home gramfold \
    && install -d -o gramfold /data

# The installed package is read-only to this user, so compiled kernels are kept here.
ENV NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib DASK_TEMPORARY_DIRECTORY=/tmp
USER 1000
WORKDIR /data
CMD ["gramfold", "--help"]
