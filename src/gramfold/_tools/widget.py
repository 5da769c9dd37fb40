"""The explorer as a Jupyter widget. Python holds its state, and the browser only sends requests."""

import warnings
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from gramfold._base.errors import GramfoldError, GramfoldWarning, printable
from gramfold._tools.explore import Guide

_PAGES = Path(__file__).parent / "pages"


class Explorer(anywidget.AnyWidget):
    """A map of a model's words, and what the model says of those in `selection`."""

    _esm = (_PAGES / "explorer.js").read_text("utf-8")
    _css = (_PAGES / "explorer.css").read_text("utf-8")

    selection = traitlets.List(traitlets.Unicode())
    _map = traitlets.Dict().tag(sync=True)
    _answer = traitlets.Dict().tag(sync=True)
    _evidence = traitlets.List(traitlets.Dict()).tag(sync=True)

    def __init__(self, guide: Guide) -> None:
        super().__init__(_map={"points": guide.points, "span": guide.span})
        self._guide = guide
        self._visited: list[tuple[list[str], int | None]] = []  # selections and dimensions
        self._show(None)
        self.on_msg(self._receive)

    @traitlets.validate("selection")
    def _as_keys(self, proposal: Any) -> list[str]:
        return list(dict.fromkeys(map(self._guide.key_of, proposal.value)))

    @traitlets.observe("selection")
    def _selection_changed(self, _change: Any) -> None:
        self._show(None)

    def _receive(self, _widget: Any, request: dict[str, Any], _buffers: Any) -> None:
        # Neither a warning nor an error would reach the cell from here.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GramfoldWarning)
            try:
                self._obey(request)
                notes = [str(each.message) for each in caught if each.category is GramfoldWarning]
            except GramfoldError as error:
                notes = [str(error)]
        self.send({"notes": list(map(printable, dict.fromkeys(notes)))})

    def _obey(self, request: dict[str, Any]) -> None:
        match request:
            case {"select": keys}:
                self.selection = keys
            case {"add": keys}:
                self.selection = [*self.selection, *keys]
            case {"dimension": dimension}:
                self._show(dimension)
            case {"back": True} if len(self._visited) > 1:
                earlier = self._visited[:-1]
                self.selection, dimension = earlier[-1]
                self._visited = earlier
                self._show(dimension)
            case {"sense": sense} if key := self._answer["word"]:
                for sections in self._guide.evidence(key, sense):
                    self._evidence = sections

    def _show(self, dimension: int | None) -> None:
        keys = list(self.selection)
        if self._visited[-1:] != [(keys, dimension)]:
            self._visited.append((keys, dimension))
        word = keys[0] if len(keys) == 1 and self._guide.is_in_text(keys[0]) else None
        self._evidence = []
        self._answer = {
            "selection": keys,
            "guests": self._guide.guests(keys),
            "sections": list(self._guide.sections(keys, dimension)),
            "word": word,  # the browser asks for its uses and senses next
            "steps": len(self._visited),
        }
