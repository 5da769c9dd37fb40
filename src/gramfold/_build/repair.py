"""Repair a model from the text that its store holds, by repeating its build and its updates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gramfold import _progress
from gramfold._build.pipeline import fit_model, vocabulary_of
from gramfold._engine.records import stage_names
from gramfold._engine.stage import Stage
from gramfold._errors import DamageError, GramfoldError
from gramfold._layers.steps import ModelWorkspace
from gramfold._pretrained.start import Start, start_stage_name
from gramfold._recipe import from_mapping
from gramfold._stack.stack import Stack
from gramfold._store.store import Store
from gramfold._text.ids import is_format_1
from gramfold._update.drift import origin_stage


def text_stages(record: dict[str, Any]) -> list[str]:
    """The stages that nothing else in the store can make again."""
    return record.get("segments") or [record["stages"]["tokens"]]  # as in format 1


def whole_record(
    workspace: ModelWorkspace,
    store: Store,
    name: str,
    thorough: bool,
    store_text: Callable[[Sequence[Stage]], object],
) -> dict[str, Any]:
    """The model's record, once all its stages are whole.

    If stored text is damaged, `store_text(whole segments)` may store it again from a user's files.
    """
    record = store.model_record(name) or {}
    damaged = {
        stage: found for stage in stage_names(record) if (found := store.damage(stage, thorough))
    }
    if not damaged:
        return record
    for stage in damaged:
        store.note_damage(stage)
    names = text_stages(record)
    if not damaged.keys().isdisjoint(names):
        store_text([store.stage(each) for each in names if each not in damaged])
        for number, each in enumerate(names):
            if each in damaged and (found := store.damage(each)):
                raise _lost_text(name, number, found[0])
    start = None
    if (start_name := start_stage_name(record)) in damaged:
        raise GramfoldError(
            f"the stored start of {name!r} is damaged: {damaged[start_name][0].problem}. To store "
            "it again, build any text into this store with the same --start and another --name"
        )
    if start_name:
        start = Start.stored(store.stage(start_name), record["start_weight"])
    _progress.say(f"repairing {name} from its stored text")
    segments = [store.stage(each) for each in names]
    record |= workspace.repairing(
        lambda: _fit_again(workspace, record, segments, start), kept=[*names, start_name or ""]
    )
    workspace.claim.confirm()
    store.save_model(name, record)
    return record


def _lost_text(name: str, number: int, damage: DamageError) -> GramfoldError:
    batch = f"update number {number}" if number else "build"
    return GramfoldError(
        f"the stored text of {name!r} is damaged: {damage.problem}. To store it again, give "
        f"gramfold update --overwrite the files of the model's {batch}; or build a new model"
    )


def _fit_again(
    workspace: ModelWorkspace, record: dict[str, Any], segments: list[Stage], start: Start | None
) -> dict[str, Any]:
    """Stages that are whole are found by their keys. Pruned ones of earlier models come back."""
    recipe = from_mapping(record["recipe"])
    stacks: list[Stack] = []
    for count in range(1, len(segments) + 1):
        if count == 1 and is_format_1(segments[0]):
            vocabulary = segments[0]
        else:
            vocabulary = vocabulary_of(workspace, segments[:count], recipe)
        wanted = recipe if count == len(segments) else replace(recipe, terms=())
        earlier = stacks[-1] if stacks else None
        stacks.append(fit_model(workspace, wanted, vocabulary, earlier=earlier, start=start))
    fitted = stacks[-1].to_record()
    if "origin" in record["stages"]:
        updates = record["corpus"]["update"]["since_first"]["updates"]
        fitted["stages"]["origin"] = origin_stage(workspace, stacks[-1 - updates]).name
    return fitted
