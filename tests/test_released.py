"""What version 0.1.0 stored still opens, and goes on as it would have.

`released/matd3` is a run of a copied baseline with GRUs, which that version stopped halfway.
`released/matd3.npz` holds the parameters with which that version ended it.
"""

import shutil
from pathlib import Path

import jax
import numpy as np

import jmarl

RELEASED = Path(__file__).with_name("released")


def test_a_released_run_resumes_to_the_released_result(tmp_path):
    run = shutil.copytree(RELEASED / "matd3", tmp_path / "run")
    halfway = jax.tree.leaves(jmarl.load_params(run))
    assert jmarl.resume(run, quiet=True).summary["steps"] == 120
    expected = np.load(RELEASED / "matd3.npz").values()
    ended = jax.tree.leaves(jmarl.load_params(run))
    for before, found, wanted in zip(halfway, ended, expected, strict=True):
        assert np.abs(before - wanted).max() > 1e-4
        np.testing.assert_allclose(found, wanted, atol=1e-5)
