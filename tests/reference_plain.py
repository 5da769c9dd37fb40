"""The records of plain text, line by line. It imports nothing from the package."""

import re

TAG = r"(?i)</?(br|p|div|span|a|doc)( [\w-]+=[^<>]*| ?/)?>"
UNSPACED = "[\u3000-\u9fff\uff00-\uff60]"


def without_licences(lines):
    """For a text that starts with a licence, and has none of more than 1,000 lines."""
    lines, start = list(lines), 0
    for at, line in enumerate(lines):
        if start is None and line.startswith("*** END"):
            start = at
        if start is not None and line.startswith("*** START"):
            lines[start : at + 1], start = [""] * (at + 1 - start), None
    if start is not None:
        last = max(at for at, line in enumerate(lines) if "gutenberg" in line.lower())
        lines[start : last + 1] = [""] * (last + 1 - start)
    return lines


def records(lines, drop=(), has_tags=False, least=None):
    """Each with its first line's number. Lines are joined unless `least` is None."""

    def edited(line):
        for pattern in [*drop, *[TAG] * has_tags]:
            line = re.sub(pattern, lambda found: found[0] and " ", line)
        return line

    found, goes_on = [], False
    for number, line in enumerate(lines, 1):
        if least is None or line.strip():
            if not goes_on:
                found.append((number, []))
            found[-1][1].append(edited(line))
        goes_on = least is not None and bool(line.strip()) and len(line) >= least
    return [(number, joined(parts)) for number, parts in found]


def joined(lines):
    if len(lines) == 1:
        return lines[0]
    text = lines[0].strip()
    for before, line in zip(lines, map(str.strip, lines[1:]), strict=False):
        is_inside_word = re.search(f"{UNSPACED}$", before.strip()) and re.match(UNSPACED, line)
        text += line if is_inside_word else f" {line}"
    return text
