"""The verbs that build a store's models, and those that describe, verify and tidy it."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from gramfold._base import progress
from gramfold._base.errors import (
    DISK_FULL,
    HOW_TO_REPAIR,
    DamageError,
    human_size,
    without_credentials,
)
from gramfold._base.table import Table
from gramfold._cli.common import Options, Parser

if TYPE_CHECKING:
    from gramfold._model.model import Model
    from gramfold._model.store import Store

PURPOSES = {
    "refined": "the best word vectors, also for unknown words (the default)",
    "topics": "the same, with dimensions that read as topics",
    "syntax": "vectors of words in context, for tagging",
    "words": "word vectors from a plain SVD",
    "ppmi": "the textbook's word vectors",
    "focal": "trigram vectors whose single dimensions carry decisions",
    "1layer": "the paper's trigram model with one layer",
    "2layer": "the paper's trigram model with two layers",
}


def add_verbs(parser: Parser) -> None:
    sub = parser.add_verb(demo, "build and explore a model of Python's own documentation")
    sub.add_argument("directory", nargs="?", default="gramfold-demo", metavar="DIR")
    sub.add_running()
    sub.epilog = "example:\n  gramfold demo"

    sub = parser.add_verb(build, "build a model from text")
    sub.add_corpus()
    sub.add_output("STORE", "a Zarr store: a path or URL")
    sub.usage = "gramfold build CORPUS... -o STORE [options]"
    sub.add_argument("--recipe", metavar="NAME|FILE", help="a recipe from below, or a TOML file")
    named = "the model's name in the store (default: the recipe's)"
    sub.add_argument("--model", "--name", metavar="NAME", help=named)
    sub.add_argument("--overwrite", action="store_true", help="replace a model of that name")
    starts = "pretrained vectors to start from: a word2vec, GloVe or .vec file, or a model"
    sub.add_argument("--start", metavar="VECTORS", help=starts)
    terms = "also give vectors to terms such as 'united states': find them, or read a list"
    sub.add_argument("--terms", metavar="auto|FILE", help=terms)
    resamples = "for error bars, also fit on this many random halves of the text, such as 16"
    sub.add_argument("--resamples", type=int, metavar="N", help=resamples)
    sub.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    sub.add_overrides()
    sub.add_reading()
    sub.add_running()
    recipes = "".join(f"  {name:9}{purpose}\n" for name, purpose in PURPOSES.items())
    sub.epilog = (
        f"recipes:\n{recipes}\nexamples:\n"
        "  gramfold build texts -o model.zarr\n"
        "  gramfold build texts -o model.zarr --start cc.en.300.vec.gz"
    )

    sub = parser.add_verb(update, "add text to a model, and keep its axes")
    sub.add_model(layer=False)
    kinds = "files, folders, globs, URLs, or -; with none, the model is checked and repaired"
    # With nargs="*", argparse would take no text that follows a flag.
    sub.add_argument("corpus", nargs="+", metavar="CORPUS", help=kinds).required = False
    sub.add_argument("--name", metavar="NEW", help="the new model's name; the old one stays")
    sub.add_argument("--overwrite", action="store_true", help="replace the old model instead")
    sub.add_reading()
    sub.add_running(inputs=None)
    sub.epilog = "example:\n  gramfold update model.zarr more.txt --name larger"

    sub = parser.add_verb(info, "describe the models of a store")
    sub.add_argument("store", metavar="STORE")
    sub.add_argument("--model", metavar="NAME", help="only this one")
    sub.add_argument("--verify", action="store_true", help="check every chunk's checksum")

    parser.add_verb(prune, "remove what no model needs").add_argument("store", metavar="STORE")


def demo(options: Options) -> None:
    from gramfold._cli.demo import run_demo

    run_demo(options)


def build(options: Options) -> None:
    from gramfold._fit.build import BuildJob
    from gramfold._text.source import Paths

    names = options.output, options.recipe, options.model, options.overwrite
    given = options.reading | options.overrides
    job = BuildJob.of(Paths(options.corpus), *names, given, options.start, options.start_weight)
    if options.dry_run:
        from gramfold._fit.dry_run import dry_run

        dry_run(job, options.cluster.resources(), options.solver, options.inputs, options.show)
        return
    model = job.run(options.running)
    info = model.info()
    options.show(_summary(model, info, options.output), info)


def update(options: Options) -> None:
    from gramfold._fit.update.job import Update
    from gramfold._text.source import Paths

    names = (options.model, options.name, options.overwrite)
    corpus = Paths(options.corpus) if options.corpus else None
    job = Update.of(options.store, corpus, *names, options.reading)
    before = job.store.model_record(job.old_name)
    model = job.run(options.running)
    info = model.info()
    lines = [_summary(model, info, options.store)]
    if info["corpus"]["fingerprint"] != before.corpus.fingerprint:
        lines += _changes(info["corpus"]["update"])
    options.show("\n".join(lines), info)


def _summary(model: "Model", info: dict[str, Any], store: str) -> str:
    from gramfold._fit.build import remarks

    top, terms = info["layers"][-1], f" and {info['terms']:,} terms" if info["terms"] else ""
    vectors = f"{top['rows']:,} vectors of {top['dim']} dimensions{terms}"
    headline = f"{model.name}: {vectors} in {without_credentials(store)}"
    return "\n".join([headline, *remarks(model, info)])


def _changes(update: dict[str, Any]) -> list[str]:
    moved = update["moved"]
    lines = [f"Added {update['added_tokens']:,} tokens and {update['new_words']:,} new words."]
    if moved["compared"]:
        most = ", ".join(f"{key} ({cosine:.2f})" for key, cosine in moved["most_moved"])
        lines += [
            f"The old {moved['of']} have a median cosine of {moved['median_cosine']:.3f} with "
            f"their earlier vectors. One in twenty is below {moved['fifth_percentile']:.3f}.",
            f"Among those that moved most: {most}",
        ]
    first = update.get("since_first", {})
    if first.get("updates", 0) > 1 and first["median_cosine"] is not None:
        lines.append(
            f"Over all {first['updates']} updates, the median cosine with the first model is "
            f"{first['median_cosine']:.3f}."
        )
    return lines


def info(options: Options) -> int:
    from gramfold._model.describe import overview
    from gramfold._model.loading import store_at
    from gramfold._model.model import load, load_all
    from gramfold._model.portable import PortableFile, is_portable

    if options.verify and is_portable(options.store):
        PortableFile(options.store).verify()
    elif options.verify and (store := store_at(options.store)):
        names = [store.choose_model(options.model)] if options.model else store.model_names()
        if damage := _find_damage(store, names):
            advice = f"The store is damaged. {HOW_TO_REPAIR}."
            options.show("\n".join([*damage, advice]), {"damage": damage})
            return 1
    models = [load(options.store, options.model)] if options.model else load_all(options.store)
    infos = [model.info() for model in models]
    texts = [str(overview(each)) for each in infos]
    verified: dict[str, Any] = {"damage": []} if options.verify else {}
    texts += ["Every chunk is present and passes its checksum."] if options.verify else []
    options.show("\n\n".join(texts), {"models": infos, **verified})
    return 0


def _find_damage(store: "Store", names: list[str]) -> list[str]:
    found: list[DamageError] = []
    stages: dict[str, None] = {}
    for name in names:
        try:
            stages |= dict.fromkeys(store.model_record(name).stage_names)
        except DamageError as error:
            found.append(error)
    for stage in stages:
        progress.tick(f"verifying {stage}")
        if damage := store.damage(stage):
            store.note_damage(stage)
            found += damage
    progress.clear_line()
    return [error.problem for error in found]


def prune(options: Options) -> None:
    from gramfold._engine.folder import explaining_refusal
    from gramfold._model.store import Store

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
    options.show(text, {"removed": removed})


def _claim_unless_full(store: "Store", holding: ExitStack) -> bool:
    """Claim the store. A running build is refused even where the claim cannot be written."""
    from gramfold._engine.claim import Claim

    try:
        holding.enter_context(Claim(store.root))
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        return False
    return True
