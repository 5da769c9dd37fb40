"""Real English that comes with every Python: its docstrings and help topics."""

import ast
import re
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

_SKIPPED = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
_DOCSTRING = re.compile(r'(?:\A(?:#.*\n|\s)*|:[ \t]*\n\s*)(r?"""(?:[^"\\]|\\[\s\S]|"(?!""))*+""")')


def _docstrings() -> Iterator[str]:
    root = Path(sysconfig.get_paths()["stdlib"])
    folders = [each for each in root.iterdir() if each.is_dir() and each.name not in _SKIPPED]
    for path in sorted([*root.glob("*.py"), *(p for f in folders for p in f.rglob("*.py"))]):
        if _SKIPPED.isdisjoint(path.relative_to(root).parts):
            # Matching is many times quicker than parsing each module.
            for literal in _DOCSTRING.findall(path.read_text("utf-8", errors="ignore")):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # old escapes in a docstring
                    try:
                        text = ast.literal_eval(literal)
                    except (SyntaxError, ValueError):
                        continue
                yield text


def demo_text() -> list[str]:
    """About 300,000 words of the standard library's documentation, one sentence to a line.

    The text differs a little between Python versions.
    """
    from pydoc_data.topics import topics

    sentences: list[str] = []
    for text in (*(topics[name] for name in sorted(topics)), *_docstrings()):
        for paragraph in re.split(r"\n\s*\n", text):
            prose = re.sub(r"[-=*_~+|]{3,}|[\0-\x08\ud800-\udfff]", " ", paragraph)
            if ">>>" not in prose:
                sentences += re.split(r"(?<=[a-z)][.!?]) (?=[A-Z])", " ".join(prose.split()))
    return [sentence for sentence in dict.fromkeys(sentences) if _is_prose(sentence)]


def _is_prose(sentence: str) -> bool:
    return sentence.count(" ") >= 2 and sum(map(str.isalpha, sentence)) > 0.6 * len(sentence)
