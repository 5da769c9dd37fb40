"""What MkDocs and mkdocstrings need to know of this repository."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", "CHANGELOG.md", "docs/**/*.md", "docs/*.png", "docs/*.css"]
LINKED = ["notebooks/*.ipynb", "src/**/*.py", "src/**/*.toml", "tests/reference.py"]


def on_files(files, config):
    """Lay the site out as the repository is, so that a relative link works in both."""
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    found = [path for pattern in PAGES + LINKED for path in ROOT.glob(pattern)]
    paths = [path.relative_to(ROOT).as_posix() for path in found]
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*of_theme, *ours])


class OurStyle(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """Our docstrings have a description where NumPy's style has a type."""
        if obj.docstring:
            text = re.sub(r"(?m)^([*\w, ]+) : ", r"\1\n    ", obj.docstring.value)
            obj.docstring.value = re.sub(r"(Returns\n-+\n)(?=An? )", r"\1:\n    ", text)

    def on_attribute_instance(self, *, attr, **_):
        """A setting of a recipe is declared with its default first, and then its check."""
        if str(attr.value).startswith("_setting("):
            attr.value = attr.value.arguments[0]
