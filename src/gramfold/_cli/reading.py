"""The flags of every verb that reads text."""

from argparse import ArgumentParser, Namespace

from gramfold._corpus.reading import NO_COLUMN, Reading


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    faults = "stop at, or go on past, undecodable bytes and records without text"
    add("--encoding", metavar="NAME", help="of the files, where it is not recognised")
    add("--errors", choices=("strict", "replace"), default="strict", help=faults)
    column = f"the text column of a table; '{NO_COLUMN}' reads any file as plain text"
    add("--text-field", metavar="NAME", help=column)
    excluded = "leave out the files, folders and archive members that match (repeatable)"
    add("--exclude", action="append", default=[], metavar="GLOB", help=excluded)
    dropped = "remove whatever matches from each line of the text (repeatable)"
    add("--drop", action="append", default=[], metavar="REGEX", help=dropped)
    add("--paragraphs", action="store_true", help="join wrapped lines, up to each blank line")


def reading_of(options: Namespace) -> Reading:
    return Reading.from_record(vars(options))
