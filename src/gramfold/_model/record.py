"""The record that makes finished stages a model (docs/formats.md)."""

from dataclasses import asdict, dataclass, field
from typing import Any

from gramfold._base.recipe import Recipe, from_mapping
from gramfold._model.migrate import FORMAT_VERSION, current_record
from gramfold._text.readers.options import Reading


@dataclass(frozen=True, kw_only=True)
class CorpusRecord:
    """Which text a model was built from, and how that was read."""

    fingerprint: str  # of the content
    signature: str | None = None  # of the files' places and times
    files: int = 0
    bytes: int = 0
    reading: Reading
    update: dict[str, Any] | None = None  # what the last one added, and how far the old words moved

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "CorpusRecord":
        own = {key: fields[key] for key in cls.__dataclass_fields__ if key in fields}
        return cls(reading=Reading.of({}, fields), **own)

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | self.reading.record()
        del fields["reading"]
        if self.update is None:
            del fields["update"]
        return fields


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """A model holds no arrays: it names its stages, by their roles."""

    recipe: Recipe
    corpus: CorpusRecord
    versions: dict[str, Any]
    segments: list[str] = field(default_factory=list)  # the stages that hold the text, in order
    stages: dict[str, str]
    layers: list[dict[str, str]]
    start_weight: float | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ModelRecord":
        """From a record of any format."""
        fields = dict(current_record(stored))
        del fields["format"]
        recipe = from_mapping(fields.pop("recipe"))
        return cls(recipe=recipe, corpus=CorpusRecord.from_json(fields.pop("corpus")), **fields)

    def to_json(self) -> dict[str, Any]:
        nested = {"recipe": asdict(self.recipe), "corpus": self.corpus.to_json()}
        return {"format": FORMAT_VERSION, **vars(self), **nested}

    @property
    def stage_names(self) -> list[str]:
        """Every stage that the model points to."""
        names = [name for group in (self.stages, *self.layers) for name in group.values()]
        return list(dict.fromkeys([*self.segments, *names]))

    @property
    def start(self) -> str | None:
        """The name of the stage that holds the model's start, if it has one."""
        return next((layer["start"] for layer in self.layers if "start" in layer), None)
