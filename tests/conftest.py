import warnings
from pathlib import Path

import pytest
from helpers import DATA, SMALL, made_up_text
from hypothesis import HealthCheck, settings

import gramfold

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

STATE_VARIABLES = ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA")
SLOWEST_FILES = (
    "test_wine",
    "test_notebooks",
    "test_explorer",
    "test_docs",
    "test_compare_page",
    "test_kills",
    "test_faults",
)


def pytest_collection_modifyitems(items):
    """Start with the slowest files, so that the test processes finish together."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST_FILES)


@pytest.fixture(scope="session")
def data():
    if not (DATA / "polarity").is_dir():
        pytest.skip("needs the public data sets; see docs/benchmarks.md and set GRAMFOLD_DATA")
    return DATA


@pytest.fixture(scope="session")
def text():
    return made_up_text()


@pytest.fixture(scope="session")
def corpus(text, tmp_path_factory) -> Path:
    path = tmp_path_factory.mktemp("corpus") / "text.txt"
    path.write_text(text, "utf-8")
    return path


@pytest.fixture(scope="session")
def store(corpus, tmp_path_factory) -> Path:
    """Small models of the made-up text, for tests that only read."""
    path = tmp_path_factory.mktemp("store") / "models.zarr"
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for recipe in SMALL.values():
            gramfold.build(corpus, path, recipe)
    return path


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """An index keeps its patterns there."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in STATE_VARIABLES:
            patch.setenv(variable, str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
