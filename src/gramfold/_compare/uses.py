"""Every use of one word with its vector, for models that `compare` does not offer."""

from typing import Any

import numpy as np

from gramfold._compare.blocks import Block, Citation
from gramfold._compare.census import Census
from gramfold._compare.concordance import Contexts, contexts_of
from gramfold._compare.groups import Group
from gramfold._compare.kernels.occurrences import sum_uses
from gramfold._compare.targets import Compound, Targets, Uses, find_uses
from gramfold._engine.blocks import task
from gramfold._engine.execute import compute
from gramfold._model.lookup import WordLookup
from gramfold._types import Array


def uses_frame(
    census: Census, groups: list[Group], targets: Targets, target: int, lookup: WordLookup
) -> Any:
    """A row for each use, in the order of the text. One without a known neighbour gets zeros."""
    import pandas

    contexts = Contexts.of(census, targets, lookup)
    common = target, contexts.context_of, targets.compounds
    found = compute([task(_uses_in, block, *common) for block in census.blocks])
    citations = [citation for cited, _ in found for citation in cited]
    around = np.concatenate([around for _, around in found])
    vectors, _ = sum_uses(around, np.arange(len(around)), len(around), contexts.table)
    names, findings = {group.key: group.name for group in groups}, census.findings
    columns = {
        "group": [names[each.label.group] for each in citations],
        "unit": [
            each.source if each.label.unit is None else findings.units[each.label.unit]
            for each in citations
        ],
        "source": [each.source for each in citations],
        "vector": list(vectors[:, : lookup.dim].copy()),
    }
    if any(findings.strata):
        columns["stratum"] = [findings.strata[each.label.stratum] for each in citations]
    return pandas.DataFrame(columns)


def _uses_in(
    block: Block, target: int, context_of: Array, compounds: list[Compound]
) -> tuple[list[Citation], Array]:
    tokens = block.tokens()
    found = find_uses(tokens.ids, len(context_of), compounds)
    own = Uses(*(column[found.targets == target] for column in found))
    citations = block.citations(tokens, np.searchsorted(tokens.ends, own.places))
    return citations, contexts_of(tokens.ids, own, context_of, compounds)
