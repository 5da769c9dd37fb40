"""A made-up debate over five periods, for the tests of what a comparison shows."""

import functools
import tempfile
import warnings

import numpy as np
import pandas as pd
from helpers import SMALL, made_up_text

import gramfold

HOSTILE = "</script><img/src=x/onerror=alert(1)>\x1b[31m$x$"
AXES = {"war or peace": (["war"], ["peace"])}
SPELLINGS = {
    "a0": "tax",
    "b0": "war",
    "c0": "peace",
    "d0": "crisis",
    "e0": "america's",
    "f0": "disbursements",
    "g0": "constitutionality",
    "h0": "haiti",
    "a1": "social security",
}


def debate():
    """From 1950 on, "tax" takes the place of "war". "railway" is absent from 1900 to 1949."""
    rows, random = [], np.random.default_rng(0)
    for at, line in enumerate(filter(None, made_up_text(lines=2400).splitlines())):
        speaker = at % 40
        year = 1810 + 216 * speaker // 39
        spellings = SPELLINGS | ({"a0": "war", "b0": "tax"} if year >= 1950 else {})
        spellings |= {} if 1900 <= year < 1950 else {"b1": "railway"}
        text = " ".join(spellings.get(word, word) for word in line.split())
        text += " isis" if at < 7 else ""
        text += " tariff" if speaker % 2 and random.random() < 0.3 else ""
        rows.append((text, year, f"speaker {speaker}", ("Left", "Right")[speaker % 2]))
    return pd.DataFrame(rows, columns=["text", "year", "speaker", "party"])


@functools.cache
def _model():
    folder = tempfile.TemporaryDirectory()  # cached with the model, so it lasts as long
    return gramfold.build(debate()["text"], f"{folder.name}/model.zarr", SMALL["ppmi"]), folder


def compare_debate(corpus=None, **options):
    options = {"unit": "speaker", "permutations": 99, "text_field": "text", "axes": AXES} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return gramfold.compare(_model()[0], debate() if corpus is None else corpus, **options)


@functools.cache
def periods():
    return compare_debate(by="year/50")


@functools.cache
def parties():
    return compare_debate(by="party", within="year/50", words=["tax", "war", "tariff", "never"])


@functools.cache
def three_parties():
    frame = debate()
    frame = frame.assign(party=frame["party"].mask(frame["speaker"] < "speaker 2", "Green"))
    return compare_debate(frame, by="party=Right,Left,Green", words=["tax", "war"])


@functools.cache
def hostile():
    frame = debate()[:400]
    frame = frame.assign(text=f"tax {HOSTILE} " + frame["text"], party=HOSTILE + frame["party"])
    axes = {HOSTILE: AXES["war or peace"]}
    return compare_debate(frame, by="party", words=["tax", "=", "naïve"], axes=axes)
