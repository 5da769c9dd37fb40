PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint notebook benchmark

demo: $(VENV)/.has-dashboard
	$(BIN)/gramfold demo

# Two test processes run at once, so BLAS threads would only get in each other's way.
test: $(VENV)/.has-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# In a container the user is often root. The server stays on loopback, behind its token.
notebook: $(VENV)/.has-notebook
	$(BIN)/jupyter lab --ip 127.0.0.1 --allow-root notebooks

benchmark: $(VENV)/.has-benchmark
	$(BIN)/python benchmarks/words.py
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gramfold needs Python 3.11 or newer: make PYTHON=python3.13 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	@echo "Installing gramfold[$*] into $(VENV); this takes a minute or two."
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
