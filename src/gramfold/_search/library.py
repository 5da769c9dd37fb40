"""tantivy, which the `search` extra installs."""

from typing import Any

from gramfold._errors import UsageError, missing_extra


def tantivy() -> Any:
    """The module, imported only on use: `from gramfold import *` must work without the extra."""
    try:
        import tantivy as module
    except ModuleNotFoundError:
        raise UsageError(missing_extra("an index", "search")) from None
    return module
