"""What MkDocs and mkdocstrings need to know of this repository."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
LINKED = ["README.md", "CHANGELOG.md", "docs/**/*.md", "docs/*.png", "notebooks/*.ipynb"]
LINKED += ["src/**/*.py", "src/**/*.toml", "tests/reference.py"]


def on_files(files, config):
    """Lay the site out as the repository is, so that a relative link works in both."""
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT).as_posix() for each in LINKED for path in ROOT.glob(each)]
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*of_theme, *ours])


class DescriptionsAfterColons(griffe.Extension):
    """Our docstrings describe a parameter after its colon, where NumPy's style has its type."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^([*\w, ]+) : ", r"\1\n    ", obj.docstring.value)
