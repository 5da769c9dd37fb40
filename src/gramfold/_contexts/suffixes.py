"""Suffixes: a word's last letters, which say much about its part of speech."""

from gramfold._contexts.group import StringGroup
from gramfold._tokens.cases import lower_case

_LONGEST = 4


class Group(StringGroup):
    def features(self, word: str) -> list[str]:
        word = lower_case(word)
        return [f"-{word[-length:]}" for length in range(1, min(_LONGEST, len(word)) + 1)]
