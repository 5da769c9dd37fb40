"""Create or open a store for one writer, and remove a new one that was refused at once."""

import contextlib
from collections.abc import Iterator

from gramfold._corpus.source import Source
from gramfold._errors import DISK_FULL, AccessError, UnwritableError, UsageError
from gramfold._files.claim import Claim, DeniedClaim
from gramfold._files.folder import explaining_refusal
from gramfold._store.store import Store


@contextlib.contextmanager
def claim_store(source: Source, store: Store) -> Iterator[Claim]:
    """Hold the store for one writer.

    A store that cannot be written is refused only when the claim is confirmed, so that a build
    that is already finished succeeds on a read-only mount or a full disk.
    """
    is_new = not store.exists()
    source.check_readable()
    was_there = store.root.exists()
    with contextlib.ExitStack() as holding:
        try:
            with explaining_refusal(store.root):
                store.create()
                claim = holding.enter_context(Claim(store.root))
        except (UnwritableError, AccessError, OSError) as error:
            if is_new or (isinstance(error, OSError) and error.errno not in DISK_FULL):
                raise
            claim = DeniedClaim(store.root, error)
        try:
            yield claim
        except UsageError:
            if is_new and not store.holds_work():
                holding.close()
                store.remove(keep_folder=was_there)
            raise
