"""The text of a PDF's pages.

PDFium runs in a process of its own, with this file as the program. It is not thread-safe, and it
sets no bound on what a page costs, which only a process can be held to.
"""

import atexit
import contextlib
import functools
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unicodedata
from collections import Counter
from concurrent import futures
from dataclasses import asdict, dataclass, field
from typing import IO, Any

_MAX_BYTES = 400_000_000
_FREE_SECONDS, _BYTES_PER_SECOND = 20, 10_000  # of CPU time; real files take a tenth of that
_PAGES_AT_ONCE = 200  # an open document keeps every font and object that it has met
_CUT = "\x02"  # PDFium's mark of a hyphen at a line end
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328"
_ACCENTS = dict(zip("`´ˆ˜¯˘˙¨˚˝ˇ¸˛", _COMBINING, strict=True))
_ACCENT = re.compile(f"[{''.join(_ACCENTS)}]")
_DIGIT_AFTER_WORD = re.compile(r"(?<=[^\s\d])\d")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]{2,}")
_LOCK = threading.Lock()


@dataclass
class PdfText:
    pages: list[str] = field(default_factory=list)
    unmapped: int = 0  # pages with glyphs of which the font does not say what letters they are
    problem: str = ""  # why the file could not be read, and the remedy


def read_pdf(stream: IO[bytes]) -> PdfText:
    result = PdfText(problem="PDFium crashed on it; save it anew in a PDF viewer")
    with tempfile.TemporaryDirectory() as folder, _LOCK:
        with open(path := os.path.join(folder, "copy.pdf"), "wb") as copy:
            shutil.copyfileobj(stream, copy)
        process = _process()
        try:
            print(json.dumps(path), file=process.stdin, flush=True)
            if answer := process.stdout.readline():
                result = PdfText(**json.loads(answer))
        finally:
            if result.problem:
                _process.cache_clear()
                _end(process)
    return result


@functools.cache  # starting one takes as long as reading twenty pages
def _process() -> Any:
    command, pipe, place = [sys.executable, "-P", __file__], subprocess.PIPE, tempfile.gettempdir()
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=place)
    atexit.register(_end, process)
    return process


def _end(process: Any) -> None:
    with process:
        process.kill()


def _serve() -> None:
    """Answer each path on standard input with a line of JSON, and watch what the reading costs."""
    import psutil

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    pool = futures.ThreadPoolExecutor(1)
    for path in map(json.loads, sys.stdin):
        seconds = _FREE_SECONDS + os.stat(path).st_size // _BYTES_PER_SECOND
        result, deadline = PdfText(), time.process_time() + seconds
        reading = pool.submit(_read, path, result)
        while not futures.wait([reading], 0.02).done:
            is_slow = time.process_time() > deadline
            if is_slow or psutil.Process().memory_info().rss > _MAX_BYTES:
                limit = f"{seconds} seconds" if is_slow else f"{_MAX_BYTES // 10**6} MB of memory"
                problem = f"at page {len(result.pages) + 1} it takes more than {limit}"
                print(json.dumps({"problem": f"{problem}; save it as plain text"}), flush=True)
                os._exit(1)
        reading.result()
        print(json.dumps(asdict(result)), flush=True)


def _read(path: str, result: PdfText) -> None:
    import pypdfium2

    try:
        for start in itertools.count(0, _PAGES_AT_ONCE):
            with pypdfium2.PdfDocument(path) as pdf:
                for number in range(start, min(start + _PAGES_AT_ONCE, len(pdf))):
                    with contextlib.closing(pdf[number]) as page:
                        result.pages.append(_page_text(page.get_textpage(), result))
                if len(result.pages) == len(pdf):
                    break
    except pypdfium2.PdfiumError as error:
        result.problem = f"{str(error).rstrip('.')}; get a whole copy without a password"
    pages = _with_whole_words(_without_running_heads(result.pages))
    result.pages = [" ".join(page.split()) for page in pages]


def _page_text(page: Any, result: PdfText) -> str:
    """Character by character, since PDFium's own text does not line up with their places."""
    from pypdfium2 import raw

    places = range(page.count_chars())
    letters = [chr(min(raw.FPDFText_GetUnicode(page.raw, at), 0x10FFFF)) for at in places]
    unmapped = [at for at in places if raw.FPDFText_HasUnicodeMapError(page.raw, at) == 1]
    # PDFium gives such a glyph's number instead. In TeX's bitmap fonts that is the right letter.
    if 2 * sum("a" <= letters[at] <= "z" for at in unmapped) < len(unmapped):
        result.unmapped += len(unmapped) > 0.1 * len(letters)  # a few are bullets or mathematics
        for at in unmapped:
            letters[at] = " "
    drawn = "".join(letters)
    for found in _ACCENT.finditer(drawn):
        _join_accent(letters, found.start(), page)
    for found in _DIGIT_AFTER_WORD.finditer(drawn):
        if _is_raised(found.start(), page):
            letters[found.start()] = f" {found[0]}"
    for found in _RIGHT_TO_LEFT.finditer(drawn):
        # PDFium turns such a word round, and with it the letters of a ligature, which share a box.
        for _, group in itertools.groupby(range(*found.span()), page.get_charbox):
            glyph = list(group)
            letters[glyph[0] : glyph[-1] + 1] = [letters[at] for at in reversed(glyph)]
    text = "".join(letters).replace("\ufffe", _CUT).replace("\0", " ")
    paired = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unicodedata.normalize("NFC", paired)


def _join_accent(letters: list[str], at: int, page: Any) -> None:
    """TeX draws an accent by itself, before or after the letter that it stands on."""
    left, _, right, _ = page.get_charbox(at)
    for beside in (at + 1, at - 1):
        if 0 <= beside < len(letters) and letters[beside][:1].isalpha():
            start, _, end, _ = page.get_charbox(beside, loose=True)
            if start < (left + right) / 2 < end and letters[at] in _ACCENTS:
                letters[beside] = letters[beside].replace("ı", "i") + _ACCENTS[letters[at]]
                letters[at] = ""


def _is_raised(at: int, page: Any) -> bool:
    """Whether a character stands above the line of the one before it, as a note's number does."""
    _, foot, _, top = page.get_charbox(at)
    _, foot_before, _, _ = page.get_charbox(at - 1, loose=True)  # the font's lowest descender
    return bool(foot - foot_before > 0.65 * (top - foot))


def _without_running_heads(pages: list[str]) -> list[str]:
    """Lines at the top or bottom that come again on many pages, perhaps with other numbers."""

    def edges(lines: list[str]) -> dict[int, str]:
        places = (0, 1, len(lines) - 2, len(lines) - 1) if len(lines) >= 10 else ()
        return {at: re.sub(r"\d+", "0", lines[at].strip()) for at in places}

    split = [page.split("\r\n") for page in pages]
    counts = Counter(line for lines in split for line in set(edges(lines).values()))
    for lines in split:
        for at, line in edges(lines).items():
            if counts[line] >= max(3, len(pages) / 3):  # left and right pages may differ
                lines[at] = ""
    return ["\n".join(lines) for lines in split]


def _with_whole_words(pages: list[str]) -> list[str]:
    """A word that a line end cuts keeps its hyphen if the document rather spells it so."""
    counts = Counter[str]()
    for page in map(str.lower, pages):
        counts.update(re.findall(r"\w+", page))
        counts.update(re.findall(r"\b(?=(\w+-\w+))", page))

    def whole(cut: re.Match[str]) -> str:
        start, end = cut[1].lower(), cut[2].lower()
        return cut[1] + "-" * (counts[f"{start}-{end}"] > counts[start + end])

    return [re.sub(rf"\b(\w+){_CUT}\s*(?=(\w*))", whole, page) for page in pages]


if __name__ == "__main__":
    _serve()
