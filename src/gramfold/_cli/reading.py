"""The flags of every verb that reads text."""

from argparse import ArgumentParser, Namespace

from gramfold._corpus.reading import Reading


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--encoding", metavar="NAME", help="of the files, where it is not recognised")
    add("--errors", choices=("strict", "replace"), default="strict", help="for undecodable bytes")
    add("--text-field", metavar="NAME", help="the text column of JSON Lines, CSV, TSV or Parquet")


def reading_of(options: Namespace) -> Reading:
    return Reading(options.encoding, options.errors, options.text_field)
