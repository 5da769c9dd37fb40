"""The tables of a comparison beside its ranking, and their columns. Columns may only be added."""

COLUMNS = {
    "neighbors": ("word", "group", "neighbor", "lean", "low", "high"),
    "passages": (
        *("word", "group", "before", "use", "after", "file", "line"),
        *("source", "unit", "label"),
    ),
    "trajectory": (
        *("word", "group", "from_first", "from_first_low", "from_first_high"),
        *("from_previous", "from_previous_low", "from_previous_high", "start", "baseline"),
    ),
    "gaps": ("word", "group", "reason"),
    "frequency": ("word", "group", "per_million", "log_ratio", "low", "high", "p", "q"),
    "axes": (
        *("word", "axis", "group", "position", "low", "high", "p", "q"),
        *("difference", "difference_low", "difference_high"),
    ),
}
