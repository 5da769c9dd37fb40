"""From the corpora that a user gives to files that every worker can read."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from gramfold._compare.census import MOST_GROUPS
from gramfold._compare.labels import Input
from gramfold._corpus.reading import Reading
from gramfold._corpus.source import Source
from gramfold._errors import UsageError
from gramfold._files.folder import Folder
from gramfold._text.survey import spool
from gramfold._tokens.rules import TextRules

# A corpus after the name of its group, or after None where a column divides it.
NamedCorpus = tuple[str | None, Any]


class Corpora:
    def __init__(self, corpora: Sequence[NamedCorpus], reading: Reading, others: list[str]) -> None:
        """`others` are the URLs of files that may lie among the text, but are no part of it."""
        self._corpora = corpora
        self.names = [name for name, _ in corpora if name is not None]
        if len(self.names) == len(corpora):
            _check_names(self.names)
        self.sources = [Source(corpus, reading, check_options=False) for _, corpus in corpora]
        for source in self.sources:
            source.files = [file for file in source.files if file.named or file.url not in others]
        self.files = [file for source in self.sources for file in source.files]

    def spooled(self, folder: Folder, rules: TextRules, columns: list[str]) -> Iterator[Input]:
        """`columns` are those that a table in memory must keep beside its text."""
        for number, ((group, _), source) in enumerate(
            zip(self._corpora, self.sources, strict=True)
        ):
            source.check_script(rules.tokenizer)
            files = spool(source, folder / f"spool-{number}", columns)
            for file in files:
                if source.items is not None and group is not None:
                    file = dataclasses.replace(file, name=f"{file.name} of {group}")
                yield Input(file, group, rules.for_token_lists() if source.token_lists else rules)


def _check_names(names: list[str]) -> None:
    if not 2 <= len(names) <= MOST_GROUPS:
        raise UsageError(
            f"a comparison needs from 2 to {MOST_GROUPS} groups, not {len(names):,}; give a corpus "
            "for each group, or name the column that divides the text with --by"
        )
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"the group {twice[0]} is given twice; give each group once")
