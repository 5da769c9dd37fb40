"""Plain text that is not read as it stands: wrapped prose, Gutenberg's books, tags and captions.

Lines pass through in blocks, since a step of Python for each would cost more than tokenising it.
"""

import html
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import regex

from gramfold._base.errors import UsageError
from gramfold._base.types import Array
from gramfold._text.readers.containers import line_blocks, lines_of
from gramfold._text.readers.options import NO_COLUMN, Numbered, Origin
from gramfold._text.tokenizers import WHITE_SPACE

_SAMPLE_CHARACTERS = 2**17
_LICENCE_LINES = 1000  # Project Gutenberg's has about 360
_BOOK_START = re.compile(r"(?im)^ *\*(\*\* ?start of th\w+ project gutenberg|end.the small print)")
_BOOK_END = re.compile(r"(?m)^ *(?:\*{3} ?END|End) (?i:of (?:the |this )?project gutenberg)")
_OF_GUTENBERG = re.compile(r"(?i)gutenberg|e-?books?\b|etexts?\b")
_STOPS, _CLOSERS = tuple(".!?…。！？।؟"), "\"'”’»«)]_」"
_SENTENCE_START = regex.compile(r"\p{Ll}[.!?][\"”’]? +[\"“]?\p{Lu}")
_UNSPACED_WRAP = re.compile(
    r"\n(?<=[\u3000-\u9fff\uff00-\uff60]\n)(?=[\u3000-\u9fff\uff00-\uff60])"
)
_TIME = r"(?:\d+:)?\d\d:\d\d[.,]\d+"
_CUE_TIMES = re.compile(rf"\s*({_TIME}) *--> *({_TIME})")
_CAPTIONS = re.compile(rf"\s*(WEBVTT(\s|$)|\d+ *\n{_TIME} *-->)")
_LAYOUT_TAG = re.compile(r"(?i)</?(?:br|p|div|span|a|doc)(?: [\w-]+=[^<>]*| ?/)?>")
_CAPTION_TAG = re.compile(r"</?[\w:][^<>]*>|\{\\[^{}]*\}")
_DROP_SECONDS = 5  # for one line: only a pattern that backtracks without end takes so long
_SPACES = WHITE_SPACE.replace("\r", "\x1c\x1d\x1e\x1f")  # what str.strip removes, but for CR

Blocks = Iterator[tuple[Iterable[int], str]]  # records parted by LF, after their numbers
Drop = Callable[[str], str]


@dataclass(frozen=True)
class Paragraphs:
    """Records without columns, as clean text."""

    blocks: Blocks
    verbatim: Iterator[str] | None = None  # to be read instead, if its lines are the records

    def numbered(self) -> Numbered:
        for numbers, text in self.blocks:
            yield from zip(numbers, text.split("\n"), strict=False)


def plain_paragraphs(chunks: Iterator[str], head: str, origin: Origin) -> Paragraphs:
    """The records of a text that starts with `head`."""
    reading = origin.reading
    head = "" if reading.text_field == NO_COLUMN else head[:_SAMPLE_CHARACTERS]
    if _CAPTIONS.match(head):
        origin.note("captions")
        return dropped(_caption_records(enumerate(lines_of(chunks, origin), 1)), origin)
    blocks = line_blocks(chunks, origin)
    if book := _OF_GUTENBERG.search(head[:500]) and _BOOK_START.search(head):
        origin.note("licence")
        blocks = _without_licences(blocks)
        head = _BOOK_END.split(head[book.end() :])[0]
    least: float | None = 0 if reading.paragraphs else None
    if reading.paragraphs is None and (least := _wrapping(head)) is not None:
        origin.note("joined")
    drop = dropper(origin, is_tagged := has_tags(head))
    if least is not None:
        return Paragraphs(paragraphs_of((text for _, text in blocks), drop, origin, least))
    edited = ((itertools.count(first), drop(text)) for first, text in blocks)
    return Paragraphs(edited, None if book or is_tagged or reading.drop else chunks)


def dropped(numbered: Numbered, origin: Origin) -> Paragraphs:
    drop = dropper(origin)
    return Paragraphs(([number], drop(text)) for number, text in numbered)


def dropper(origin: Origin, has_tags: bool = False) -> Drop:
    """The function that puts a space for each match of `drop`, and for each tag."""
    name, patterns = origin.name, origin.reading.drop
    try:
        compiled = {each: regex.compile(each) for each in patterns}
    except regex.error as error:
        raise UsageError(f"`drop` {error.pattern!r} is no regular expression: {error}") from None
    if "drop" not in origin.reading.inherited:
        origin.notes.merge({f"dropped: {pattern}": (0, [name]) for pattern in patterns})
    if has_tags:
        origin.note("tags")

    def drop_in_line(line: str) -> str:
        for pattern, expression in compiled.items():
            try:
                line, count = expression.subn(lambda x: x[0] and " ", line, timeout=_DROP_SECONDS)
            except TimeoutError:
                raise UsageError(f"`drop` {pattern!r} is too slow on {name}; simplify it") from None
            if count:
                origin.note(f"dropped: {pattern}")
        return line

    def drop(text: str) -> str:
        if patterns:
            records = (record.split("\r") for record in text.split("\n"))
            text = "\n".join("\r".join(map(drop_in_line, lines)) for lines in records)
        return _LAYOUT_TAG.sub(_space_for_tag, text) if has_tags else text

    return drop


def _space_for_tag(tag: re.Match[str]) -> str:
    """A tag that runs over a line end stays, since lines must not be joined."""
    return tag[0] if "\n" in tag[0] or "\r" in tag[0] else " "


def has_tags(sample: str) -> bool:
    """Whether text has the tags that scrapers and WikiExtractor leave."""
    sample = sample[:_SAMPLE_CHARACTERS]
    return len(_LAYOUT_TAG.findall(sample)) > max(1, sample.count("\n") / 100)


def _wrapping(head: str) -> float | None:
    """For wrapped prose, the length below which a line ends its paragraph; 0 if blank lines do."""
    lines = np.array([*map(str.rstrip, head.split("\n")), ""], object)
    sizes = np.fromiter(map(len, lines), int)
    ranked = np.sort(sizes[sizes > 0]).tolist() or [0]
    margin, longest = ranked[len(ranked) * 9 // 10], ranked[len(ranked) * 97 // 100]
    if not (25 <= margin <= 135 and longest <= 1.15 * margin):
        return None
    full = 0.75 * margin  # from this length on, a line runs to the margin
    if _is_wrapped_between_blanks(lines, sizes > 0, sizes >= full):
        return 0
    return full if _is_wrapped_without_blanks(lines[sizes > 0], sizes[sizes > 0] >= full) else None


def _ends_sentence(line: str) -> bool:
    return line.rstrip(_CLOSERS).endswith(_STOPS)


def _run_on(lines: Array, is_full: Array, places: Array) -> bool:
    """Whether most of these lines run to the margin, and many a sentence on into the next line."""
    at_margin, enough = places[is_full[places]], max(4, 0.35 * len(places))
    if len(at_margin) < 0.7 * len(places):
        return False
    pairs = zip(lines[at_margin], lines[at_margin + 1], strict=True)
    go_on = (not (after.lstrip()[0].isupper() or _ends_sentence(line)) for line, after in pairs)
    return any(count >= enough for count in itertools.accumulate(go_on))


def _is_wrapped_between_blanks(lines: Array, is_filled: Array, is_full: Array) -> bool:
    last = np.flatnonzero(is_filled[:-1] & ~is_filled[1:])
    inner = np.flatnonzero(is_filled[:-1] & is_filled[1:])
    # Records of one length would end their groups just as they end their other lines.
    ends = sum(map(_ends_sentence, lines[last[~is_full[last]]]))
    are_paragraphs = ends > max(1, len(last) / 5, is_filled.sum() / 200)
    return bool(are_paragraphs) and _run_on(lines, is_full, inner)


def _is_wrapped_without_blanks(lines: Array, is_full: Array) -> bool:
    """Then only capitals and full stops can tell prose from records of one length."""
    short, inner = lines[~is_full], np.flatnonzero(is_full[:-1])
    ends = sum(map(_ends_sentence, short))
    if not len(inner) > ends > 0.7 * len(short):
        return False
    starts = sum(bool(_SENTENCE_START.search(line)) for line in lines[inner])
    return starts > 0.1 * len(lines) and _run_on(lines, is_full, inner)


def paragraphs_of(blocks: Iterable[str], drop: Drop, origin: Origin, least: float = 0) -> Blocks:
    """Each ends at a blank line, or with a line of fewer than `least` characters."""
    unfinished: list[str] = []
    first = 1  # the number of its first line
    for block in itertools.chain(blocks, [""]):
        lines = (text := "\n".join([*unfinished, block])).split("\n")
        stripped = list(map(str.strip, lines))
        sizes = np.fromiter(map(len, lines), int)
        is_filled = np.fromiter(map(len, stripped), int) > 0
        ends = np.flatnonzero(~is_filled | (sizes < least))
        starts, stops = np.r_[0, ends + 1], ends + is_filled[ends]
        origin.check_length(first, sizes[: stops[0] if len(stops) else None].sum())
        unfinished = lines[starts[-1] :]
        if (edited := drop(text)) != text or "\r" in text:
            lines = edited.split("\n")
            stripped = [line.strip(_SPACES) for line in lines]
        spans = [(a, b) for a, b in zip(starts.tolist(), stops.tolist(), strict=False) if a < b]
        texts = ["\n".join(stripped[a:b]) if b - a > 1 else lines[a] for a, b in spans]
        if texts:
            yield [first + a for a, _ in spans], "\n".join(map(_unwrapped, texts))
        first += int(starts[-1])


def _unwrapped(text: str) -> str:
    """In Chinese and Japanese, a line may end inside a word."""
    return (text if text.isascii() else _UNSPACED_WRAP.sub("", text)).replace("\n", " ")


def _without_licences(blocks: Numbered) -> Numbered:
    """What lies outside the marks of a book is emptied, so that the lines keep their numbers."""

    def released(held: list[str]) -> list[str]:
        """No book follows, but other text may have been appended to the licence."""
        end = max((at for at, line in enumerate(held, 1) if _OF_GUTENBERG.search(line)), default=0)
        return [""] * end + held[end:]

    held: list[str] = []
    first, is_outside = 1, True
    for _, block in blocks:
        passed = []
        for line in block.split("\n"):
            if not (is_outside := is_outside or bool("E" in line and _BOOK_END.match(line))):
                passed.append(line)
                continue
            held.append(line)
            is_start = _BOOK_START.match(line)
            if is_start or len(held) > _LICENCE_LINES:
                passed += [""] * len(held) if is_start else released(held)
                held, is_outside = [], False
        if passed:
            yield first, "\n".join(passed)
            first += len(passed)
    if held:
        yield first, "\n".join(released(held))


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
            yield cue[0][0] + 1, _unwrapped(new)  # an entity may be a line end
        before, ended = shown, times[2]
