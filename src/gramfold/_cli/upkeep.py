"""The verbs that describe, verify and tidy a store."""

from argparse import Namespace
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from gramfold import _progress
from gramfold._cli.common import (
    Verbs,
    add_verb,
    show,
)
from gramfold._errors import DISK_FULL, DamageError, human_size

if TYPE_CHECKING:
    from gramfold._store.store import Store


def add_verbs(verbs: Verbs) -> None:
    sub = add_verb(verbs, info, "describe the models of a store")
    sub.add_argument("store", metavar="STORE")
    sub.add_argument("--model", metavar="NAME", help="only this one")
    sub.add_argument("--verify", action="store_true", help="check every chunk's checksum")

    add_verb(verbs, prune, "remove what no model needs").add_argument("store", metavar="STORE")


def info(options: Namespace) -> int:
    from gramfold._model.describe import overview
    from gramfold._model.model import Model
    from gramfold._model.parts import open_store

    store = open_store(options.store)
    names = store.model_names()
    if options.model or not names:
        names = [store.choose_model(options.model)]
    if options.verify and (damage := _find_damage(store, names)):
        advice = f"The store is damaged. {store.how_to_repair}."
        show(options, "\n".join([*damage, advice]), {"damage": damage})
        return 1
    infos = [Model(options.store, name).info() for name in names]
    texts = [str(overview(each)) for each in infos]
    verified: dict[str, Any] = {"damage": []} if options.verify else {}
    texts += ["Every chunk is present and passes its checksum."] if options.verify else []
    show(options, "\n\n".join(texts), {"models": infos, **verified})
    return 0


def _find_damage(store: "Store", names: list[str]) -> list[str]:
    from gramfold._store.store import stage_names

    found: list[DamageError] = []
    stages: dict[str, None] = {}
    for name in names:
        try:
            stages |= dict.fromkeys(stage_names(store.model_record(name) or {}))
        except DamageError as error:
            found.append(error)
    for stage in stages:
        _progress.tick(f"verifying {stage}")
        if damage := store.damage(stage):
            store.note_damage(stage)
            found += damage
    _progress.clear_line()
    return [error.problem for error in found]


def prune(options: Namespace) -> None:
    from gramfold._files.folder import explaining_refusal
    from gramfold._store.store import Store
    from gramfold._table import Table

    store = Store.open(options.store)
    removed = {}
    with explaining_refusal(store.root, "check its permissions"), ExitStack() as holding:
        # On a full disk there is room for the claim only once something has been removed.
        is_claimed = _claim_unless_full(store, holding)
        for name, size in store.prune():
            removed[name] = size
            is_claimed = is_claimed or _claim_unless_full(store, holding)
    table = Table(("removed", "size"), [(name, human_size(size)) for name, size in removed.items()])
    text = f"{table}\nfreed {human_size(sum(removed.values()))}" if removed else "nothing to remove"
    show(options, text, {"removed": removed})


def _claim_unless_full(store: "Store", holding: ExitStack) -> bool:
    """Claim the store. A running build is refused even where the claim cannot be written."""
    from gramfold._files.claim import Claim

    try:
        holding.enter_context(Claim(store.root))
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        return False
    return True
