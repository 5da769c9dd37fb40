"""A worker that does not share the client's disk sees no store where the model has one."""

import os
import shutil

import pytest

import gramfold


@pytest.mark.parametrize("name", ["s.zarr", "s.gramfold"])
def test_a_model_that_only_the_client_sees(store, name):
    shutil.copytree(store, "s.zarr")
    gramfold.export(gramfold.load("s.zarr", "ppmi"), "s.gramfold")
    vectors = gramfold.load(name, "ppmi").vectors
    os.rename(name, "elsewhere")
    with pytest.raises(gramfold.GramfoldError, match=r"cannot see .* not share the client's disk"):
        vectors.compute()
