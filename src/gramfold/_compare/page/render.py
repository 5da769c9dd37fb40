"""Fill the page's template with the wording, the scripts and the packed data."""

import base64
import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gramfold._compare.groups import SIGNIFICANT
from gramfold._compare.report import wording
from gramfold._compare.report.contents import Contents, Record
from gramfold._errors import printable
from gramfold._files.shell import for_shell

_FOR_SCRIPTS = ("by", "within", "unit", "named", "ordered", "matched", "rare_words", "poles")


def render_page(contents: Contents, command: Sequence[str] | None) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    return environment.get_template("report.html.jinja").render(
        data=contents.data,
        labels=contents.labels,
        title=wording.title(contents),
        design=wording.design(contents),
        findings=wording.findings(contents),
        cautions=wording.cautions(contents),
        method=wording.method(contents),
        packed=_packed(_script_data(contents, command)),
    )


def _script_data(contents: Contents, command: Sequence[str] | None) -> dict[str, Any]:
    data = contents.data
    leans = [each | {"supported": contents.is_supported(each)} for each in data["neighbors"]]
    tables = {
        "words": list(contents.words.values()),
        "neighbors": leans,
        **{name: data[name] for name in ("passages", "trajectory", "gaps")},
        **{name: contents.by_strength(name) for name in ("frequency", "axes")},
    }
    return {key: data[key] for key in _FOR_SCRIPTS} | {
        "groups": [group | {"label": contents.labels[group["name"]]} for group in data["groups"]],
        "level": SIGNIFICANT,
        "needed_uses": wording.needed_uses(contents),
        "command": command and for_shell(*command),
        "tables": {name: _compact(records) for name, records in tables.items()},
    }


def _compact(records: list[Record]) -> dict[str, Any]:
    """The column names once, and no more digits than a page shows."""
    columns = list(records[0]) if records else []
    return {"columns": columns, "rows": [[_short(each[c]) for c in columns] for each in records]}


def _short(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    rounded = float(f"{value:.4g}")
    return value if rounded == SIGNIFICANT else rounded  # rounding must not make a q significant


def _packed(data: dict[str, Any]) -> str:
    """Compressed, so that the page can be sent by mail. It then holds no markup either."""
    text = json.dumps(data, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(text, compresslevel=4, mtime=0)).decode()
