"""What version 0.1.0 stored still opens, and goes on as it would have.

`released/matd3` is a run of a copied baseline with GRUs, which that version stopped halfway.
`released/matd3.npz` holds the parameters with which that version ended it.
`released/offline` has a dataset in both formats, and a stopped run on it with its final scores.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from support import same_bits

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
    assert len(jmarl.evaluate(run, episodes=4)["return"]) == 1


def test_released_data_opens_and_its_run_ends_with_the_released_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "offline", tmp_path / "offline"))
    assert same_bits(jmarl.load_dataset("data.h5").rows, jmarl.load_dataset("data.vlt").rows)
    expected = json.loads(Path("scores.json").read_text())
    assert jmarl.evaluate("run")["held_out_loss"] != pytest.approx(expected["held_out_loss"])
    found = jmarl.resume("run", quiet=True).summary["eval"]
    assert found == {name: pytest.approx(own, rel=1e-4) for name, own in expected.items()}
