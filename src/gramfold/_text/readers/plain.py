"""Plain text in which a line is not a record: wrapped prose, Gutenberg's books, and captions."""

import html
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex

from gramfold._text.readers.containers import lines_of
from gramfold._text.readers.options import NO_COLUMN, Numbered, Origin

_SAMPLE_CHARACTERS = 2**17
_LICENCE_LINES = 1000  # Project Gutenberg's has about 360
_BOOK_START = re.compile(r"(?im)^ *\*(\*\* ?start of th\w+ project gutenberg|end.the small print)")
_BOOK_END = re.compile(r"(?m)^ *(?:\*{3} ?END|End) (?i:of (?:the |this )?project gutenberg)")
_OF_GUTENBERG = re.compile(r"(?i)gutenberg|e-?books?\b|etexts?\b")
_SENTENCE_END = re.compile(r"[.!?…。！？।؟][\"'”’»«)\]_」]*\s*$")
_SENTENCE_START = regex.compile(r"\p{Ll}[.!?][\"”’]? +[\"“]?\p{Lu}")
_UNSPACED_WRAP = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uff60])\n(?=[\u3000-\u9fff\uff00-\uff60])")
_TIME = r"(?:\d+:)?\d\d:\d\d[.,]\d+"
_CUE_TIMES = re.compile(rf"\s*({_TIME}) *--> *({_TIME})")
_CAPTIONS = re.compile(rf"\s*(WEBVTT(\s|$)|\d+ *\n{_TIME} *-->)")
LAYOUT_TAG = re.compile(r"(?i)</?(?:br|p|div|span|a|doc)(?: [\w-]+=[^<>]*| ?/)?>")
_CAPTION_TAG = re.compile(r"</?[\w:][^<>]*>|\{\\[^{}]*\}")


@dataclass(frozen=True)
class Paragraphs:
    """Records without columns. Lines to be joined are parted by LF, so that `drop` sees them."""

    numbered: Numbered
    verbatim: Iterator[str] | None = None  # to be read instead, if its lines are the records
    has_tags: bool = False


def plain_paragraphs(chunks: Iterator[str], head: str, origin: Origin) -> Paragraphs:
    """The records of a text that starts with `head`."""
    reading = origin.reading
    head = "" if reading.text_field == NO_COLUMN else head[:_SAMPLE_CHARACTERS]
    lines: Numbered = enumerate(lines_of(chunks, origin), 1)
    records = lines
    if _CAPTIONS.match(head):
        origin.note("captions")
        return Paragraphs(_caption_records(lines))
    if _OF_GUTENBERG.search(head[:500]) and (start := _BOOK_START.search(head)):
        origin.note("licence")
        records = _without_licences(lines)
        head = _BOOK_END.split(head[start.end() :])[0]
    if reading.paragraphs:
        records = paragraphs_of(records, origin)
    elif reading.paragraphs is None and (least := _wrapping(head)) is not None:
        origin.note("joined")
        records = paragraphs_of(records, origin, least)
    is_verbatim = records is lines and not reading.drop and not has_tags(head)
    return Paragraphs(records, chunks if is_verbatim else None, has_tags(head))


def has_tags(sample: str) -> bool:
    """Whether text has the tags that scrapers and WikiExtractor leave."""
    sample = sample[:_SAMPLE_CHARACTERS]
    return len(LAYOUT_TAG.findall(sample)) > max(1, sample.count("\n") / 100)


def _wrapping(head: str) -> float | None:
    """For wrapped prose, the length below which a line ends its paragraph; 0 if blank lines do."""
    lines = [line.rstrip() for line in head.split("\n")]
    lengths = sorted(map(len, filter(None, lines))) or [0]
    margin, longest = lengths[len(lengths) * 9 // 10], lengths[len(lengths) * 97 // 100]
    if not (25 <= margin <= 135 and longest <= 1.15 * margin):
        return None
    full = 0.75 * margin  # from this length on, a line runs to the margin
    if _is_wrapped_between_blanks(lines, full):
        return 0
    return full if _is_wrapped_without_blanks(lines, full) else None


def _run_on(pairs: list[tuple[str, str]], full: float) -> bool:
    """Whether most of these lines run to the margin, and many a sentence on into the next line."""
    pairs_at_margin = [(line, after) for line, after in pairs if len(line) >= full]
    unfinished = sum(
        not (_SENTENCE_END.search(line) or after.lstrip()[0].isupper())
        for line, after in pairs_at_margin
    )
    return len(pairs_at_margin) >= 0.7 * len(pairs) and unfinished >= max(4, 0.35 * len(pairs))


def _is_wrapped_between_blanks(lines: list[str], full: float) -> bool:
    pairs = [(line, after) for line, after in itertools.pairwise([*lines, ""]) if line]
    last = [line for line, after in pairs if not after]
    # Records of one length would end their groups just as they end their other lines.
    ends = sum(len(line) < full and bool(_SENTENCE_END.search(line)) for line in last)
    are_paragraphs = ends > max(1, len(last) / 5, len(pairs) / 200)
    return are_paragraphs and _run_on([pair for pair in pairs if pair[1]], full)


def _is_wrapped_without_blanks(lines: list[str], full: float) -> bool:
    """Then only capitals and full stops can tell prose from records of one length."""
    lines = list(filter(None, lines))
    short = [line for line in lines if len(line) < full]
    pairs = [(line, after) for line, after in itertools.pairwise(lines) if len(line) >= full]
    starts = sum(bool(_SENTENCE_START.search(line)) for line, _ in pairs)
    ends = sum(bool(_SENTENCE_END.search(line)) for line in short)
    is_prose = starts > 0.1 * len(lines) and len(pairs) > ends > 0.7 * len(short)
    return is_prose and _run_on(pairs, full)


def paragraphs_of(lines: Numbered, origin: Origin, least: float = 0) -> Numbered:
    """Each ends at a blank line, or with a line of fewer than `least` characters."""
    parts: list[str] = []
    first = size = 0
    for number, line in itertools.chain(lines, [(0, "")]):
        if text := line.strip():
            first = first or number
            parts.append(line)
            origin.check_length(first, size := size + len(line))
        if parts and (not text or len(line) < least):
            yield first, "\n".join(parts)
            parts, first, size = [], 0, 0


def unwrapped(lines: Iterable[str]) -> str:
    """In Chinese and Japanese, a line may end inside a word."""
    text = "\n".join(map(str.strip, lines))
    return (text if text.isascii() else _UNSPACED_WRAP.sub("", text)).replace("\n", " ")


def _without_licences(lines: Numbered) -> Numbered:
    """What lies outside the marks of a book is emptied, so that the lines keep their numbers."""

    def released(held: list[tuple[int, str]]) -> Numbered:
        """No book follows, but other text may have been appended to the licence."""
        last = max((number for number, line in held if _OF_GUTENBERG.search(line)), default=0)
        return ((number, line if number > last else "") for number, line in held)

    held: list[tuple[int, str]] = []
    is_outside = True
    for number, line in lines:
        is_outside = is_outside or bool(_BOOK_END.match(line))
        if not is_outside:
            yield number, line
            continue
        held.append((number, line))
        is_start = _BOOK_START.match(line)
        if is_start or len(held) > _LICENCE_LINES:
            yield from ((each, "") for each, _ in held) if is_start else released(held)
            held, is_outside = [], False
    yield from released(held)


def _parted_cues(lines: Numbered) -> Numbered:
    """The number of a cue is emptied, since the line above it may hold spaces, or be missing."""
    for (number, line), (_, after) in itertools.pairwise(itertools.chain(lines, [(0, "")])):
        yield number, "" if _CUE_TIMES.match(after) and re.fullmatch(r"[\d\s]*", line) else line


def _caption_records(lines: Numbered) -> Numbered:
    """The cues of SRT or WebVTT, without what has only rolled on from the cue before."""
    before: list[str] = []
    ended = ""
    for _, group in itertools.groupby(_parted_cues(lines), lambda numbered: bool(numbered[1])):
        cue = list(itertools.dropwhile(lambda each: not _CUE_TIMES.match(each[1]), group))
        if not cue or not (times := _CUE_TIMES.match(cue[0][1])):
            continue  # a header, a comment or a style
        plain = (html.unescape(_CAPTION_TAG.sub("", line)).strip() for _, line in cue[1:])
        shown = list(filter(None, plain))
        text = " ".join(shown) + " "
        tails = (" ".join(before[at:]) + " " for at in range(len(before)) if times[1] <= ended)
        if new := text.removeprefix(next(filter(text.startswith, tails), "")).strip():
            yield cue[0][0] + 1, new
        before, ended = shown, times[2]
