"""Create or open a store for one writer, and remove a new one that was refused at once."""

import contextlib
from collections.abc import Iterator

from gramfold._corpus.source import Source
from gramfold._errors import UsageError
from gramfold._store.claim import Claim
from gramfold._store.store import Store


@contextlib.contextmanager
def claim_store(source: Source, store: Store) -> Iterator[Claim]:
    is_new = not store.exists()
    source.check_readable()
    was_there = store.root.exists()
    try:
        store.create()
    except OSError as error:
        if not isinstance(error, PermissionError | NotADirectoryError | FileNotFoundError):
            raise
        raise UsageError(f"cannot write to {store.root} ({error}); choose another -o") from None
    with Claim(store.root) as claim:
        try:
            yield claim
            return
        except UsageError as error:
            if not is_new or store.finished_stages():
                raise
            refusal = error
    store.remove(keep_folder=was_there)  # refused before it held any work
    raise refusal
