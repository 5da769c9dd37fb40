"""Shapes: a word's pattern of capitals, letters, digits and signs, such as Aa, 0.0 or a-a."""

import itertools
import unicodedata

from gramfold._contexts.group import StringGroup

# By Unicode category. A letter without case, as in Chinese or Hindi, is an x; a sign is itself.
_SYMBOLS = {"Lu": "A", "Lt": "A", "Ll": "a", "Lo": "x", "Lm": "x", "Nd": "0", "Nl": "0", "No": "0"}
_LONGEST = 6  # longer shapes, such as those of web addresses, are too rare to tell apart


class Group(StringGroup):
    def features(self, word: str) -> list[str]:
        categories = map(unicodedata.category, word)
        symbols = (
            _SYMBOLS.get(category, character)
            for character, category in zip(word, categories, strict=True)
            if not category.startswith("M")  # an accent or a vowel sign belongs to its letter
        )
        runs = (symbol for symbol, _ in itertools.groupby(symbols))
        return [f"shape {''.join(itertools.islice(runs, _LONGEST))}"]
