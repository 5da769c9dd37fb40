"""tantivy, which the `search` extra installs."""

from gramfold._errors import UsageError, missing_extra

try:
    import tantivy
except ImportError:
    raise UsageError(missing_extra("an index", "search")) from None

__all__ = ["tantivy"]
