"""Choose what of a model goes into its portable file."""

from typing import IO, Any

from gramfold._contexts.group import StringGroup
from gramfold._engine.records import digest
from gramfold._engine.stage import Stage
from gramfold._model.features import has_features
from gramfold._model.parts import ModelParts
from gramfold._stack.stack import PhraseLayer, Stack
from gramfold._store.packing import Packed, write_portable


def write_model(parts: ModelParts, stream: IO[bytes]) -> None:
    """Every stage keeps its record. An array is left out unless it is named here."""
    record = {key: value for key, value in parts.record.items() if key != "segments"}
    groups = [record["stages"], *record["layers"]]
    names = dict.fromkeys(name for group in groups for name in group.values())
    stages = {name: Packed(parts.store.stage(name).record, {}) for name in names}
    for stage, arrays in _needed(parts.stack):
        kept = {name: stage.array(name) for name in arrays or stage.record["arrays"]}
        stages[stage.name] = Packed(stage.record, kept)
    if 1 in parts.spans and "uses" not in record["stages"]:
        identity = {"kind": "uses", "parents": [parts.stack.word_level().output.name]}
        record["stages"] = {**record["stages"], "uses": f"uses-{digest(identity)}"}
    if name := record["stages"].get("uses"):
        finished: dict[str, Any] = {"kind": "uses", "complete": True, "summary": {}}
        stages[name] = Packed(finished, {"matrix": parts.use_map})
    # A model that earlier releases can read keeps their version.
    version = 2 if parts.stack.is_imported or parts.stack.blended else 1
    write_portable(stream, version, parts.name, record, stages)


def _needed(stack: Stack) -> list[tuple[Stage, tuple[str, ...]]]:
    """The stages that queries read, each with the arrays that they need, or () for all."""
    needed: list[tuple[Stage, tuple[str, ...]]] = [(stack.vocabulary, ("words", "counts"))]
    if isinstance(stack.layers[0], PhraseLayer):  # the table's rows are then the word vectors
        needed.append((stack.table, ()))
    if has_features(stack):
        string_groups = (each for each in stack.groups if isinstance(each.group, StringGroup))
        needed += [(each.counts, ("features",)) for each in string_groups]
    if stack.terms:
        needed.append((stack.terms, ()))
    for depth, stored in enumerate(stack.layers):
        # A first word layer's components are its context vectors, as large as its word vectors.
        projects = depth > 0 or isinstance(stored, PhraseLayer) or has_features(stack)
        if not stack.is_imported:
            needed.append((stored.stages["svd"], () if projects else ("singular_values",)))
        if "start" in stored.stages and has_features(stack):
            needed.append((stored.unrotated, ("matrix",)))  # for the case variants of a word
        roles = ("sample", "spelling", "rotation", "vectors")
        needed += [(stored.stages[role], ()) for role in roles if role in stored.stages]
    return needed
