"""Datasets survive both formats, and other libraries' files and readers agree with ours."""

import h5py
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from flashbax.buffers.trajectory_buffer import TrajectoryBufferState
from flashbax.vault import Vault
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support import random_steps, same_bits, shared_data

import jmarl
from jmarl.cli import main
from jmarl.datasets import episodes, hdf5, steps


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few episodes cross the borders of blocks and parts."""
    for module in (episodes, hdf5, steps):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(hdf5, "EPISODES_PER_PART", 4)


@pytest.mark.parametrize("kind", ["discrete", "multi_discrete", "continuous"])
@pytest.mark.parametrize(("finals", "state", "rewards"), [(True, True, 1), (False, False, 2)])
@pytest.mark.slow(every=3)
def test_round_trips_lose_nothing(kind, finals, state, rewards, tmp_path, small_blocks):
    arrays = random_steps(kind, 45, finals, state, rewards)
    path = jmarl.write_dataset(tmp_path / "a.h5", **arrays, env="mine", quality="Good")
    first = dataset = jmarl.load_dataset(path)
    played = first.rows.take(np.delete(np.arange(len(first.rows.obs)), first.finals))
    for name in set(arrays) & set(played._fields):
        assert_array_equal(getattr(played, name), arrays[name], name)
    assert_array_equal(first.rows.known[first.finals], finals)
    if finals:
        assert_array_equal(first.rows.obs[first.finals], arrays["final_obs"])
    for name in ("b.vlt", "parts", "c.vlt/Medium", "d.HDF5"):
        dataset = jmarl.load_dataset(jmarl.save_dataset(dataset, tmp_path / name))
        assert same_bits(dataset.rows, first.rows) and dataset.info == first.info, name
    assert len(list((tmp_path / "parts").iterdir())) == 12


def test_hdf5_has_offpymarls_layout(tmp_path):
    arrays = random_steps()
    length = np.flatnonzero(arrays["terminated"] | arrays["truncated"])[0] + 1
    with h5py.File(jmarl.write_dataset(tmp_path / "a.h5", **arrays)) as file:
        layout = {key: (x.shape[2:], x.dtype.name) for key, x in file.items()}
        assert_array_equal(file["filled"][0, :, 0], np.arange(file["obs"].shape[1]) <= length)
        assert_array_equal(file["obs"][0, length], arrays["final_obs"][0])
        assert not file["avail_actions"][0, length + 1 :].any() and not file["terminated"][0].any()
        assert_array_equal(file["actions_onehot"][0, :length].argmax(-1), arrays["action"][:length])
    expected = {
        "obs": ((2, 3), "float32"),
        "state": ((4,), "float32"),
        "reward": ((1,), "float32"),
        "actions_onehot": ((2, 5), "float32"),
        "actions": ((2, 1), "int64"),
        "filled": ((1,), "int64"),
        "avail_actions": ((2, 5), "int32"),
        "terminated": ((1,), "uint8"),
    }
    assert expected.items() <= layout.items()


def test_a_file_converted_from_a_vault_keeps_its_last_reward(tmp_path):
    """Such files have no final row, and a flag that would end the episode one step early."""
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["obs"], file["state"] = np.ones((1, 4, 2, 3)), np.ones((1, 4, 2))
        file["actions"], file["avail_actions"] = np.zeros((1, 4, 2, 1), int), np.ones((1, 4, 2, 2))
        file["reward"], file["filled"] = [[1.0, 2, 10, 0]], [[1, 1, 1, 0]]
        file["terminated"], file["corrected_terminated"] = [[0, 0, 1, 0]], [[0, 1, 1, 0]]
    dataset = jmarl.load_dataset(tmp_path / "a.h5")
    assert (list(dataset.returns), list(dataset.lengths)) == ([13], [3])


def og_marl(arrays):
    def per_agent(name):
        return np.tile(arrays[name].reshape(-1, 1), 2).astype(np.float32)

    return {
        "observations": arrays["obs"],
        "actions": arrays["action"].astype(np.int32),
        "rewards": per_agent("reward"),
        "terminals": per_agent("terminated"),
        "truncations": per_agent("truncated"),
        "infos": {"legals": arrays["legal"].astype(np.float32), "state": arrays["state"]},
    }


def with_stream_axis(tree):
    return {
        k: with_stream_axis(x) if isinstance(x, dict) else jnp.array(x[None])
        for k, x in tree.items()
    }


def test_flashbax_reads_our_vault(tmp_path, small_blocks):
    arrays = random_steps(episodes=30)
    jmarl.write_dataset(tmp_path / "a.vlt", **arrays, quality="Good")
    found = Vault("a.vlt", rel_dir=str(tmp_path), vault_uid="Good").read().experience
    assert same_bits(found, with_stream_axis(og_marl(arrays)))


def test_we_read_flashbaxs_vault_and_count_the_team_reward_once(tmp_path):
    arrays = random_steps(finals=False)
    experience, count = with_stream_axis(og_marl(arrays)), len(arrays["obs"])
    vault = Vault("3m.vlt", experience, str(tmp_path), "Good")
    vault.write(TrajectoryBufferState(experience=experience, current_index=count, is_full=True))
    expected = jmarl.load_dataset(jmarl.write_dataset(tmp_path / "a.h5", **arrays))
    for path in ("3m.vlt", "3m.vlt/Good"):
        assert same_bits(jmarl.load_dataset(tmp_path / path).rows, expected.rows)


@pytest.mark.parametrize(
    "change",
    [
        lambda key, x: x.astype(np.float64),
        lambda key, x: x.astype(bool) if key in ("filled", "terminated", "avail_actions") else x,
        lambda key, x: x[..., 0] if x.shape[-1] == 1 else x[..., None],
        lambda key, x: x.astype(x.dtype.newbyteorder(">")),
    ],
    ids=["float64", "bool", "axes", "big_endian"],
)
def test_harmless_differences_load_the_same(change, tmp_path):
    clean = jmarl.write_dataset(tmp_path / "a.h5", **random_steps())
    with h5py.File(clean) as source, h5py.File(tmp_path / "b.h5", "w") as file:
        for key in (*hdf5.REQUIRED, "avail_actions"):
            file[key] = change(key, source[key][:])
        file["notes"], file["known"] = "anything", [1, 2]
    assert same_bits(jmarl.load_dataset(tmp_path / "b.h5").rows, jmarl.load_dataset(clean).rows)


def test_the_dataset_command_describes_plots_and_converts(tmp_path, capsys):
    arrays = random_steps()
    path = jmarl.write_dataset(tmp_path / "$a_{b$.h5", **arrays)
    assert main(["dataset", str(path), f"plot={tmp_path}/p.png", f"out={tmp_path}/b.vlt"]) == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["episodes"], shown["truncated_episodes"]) == (9, 3)
    assert shown["shapes_per_step"]["obs"] == [2, 3]
    assert_allclose(shown["return"]["mean"], arrays["reward"].sum() / 9, rtol=1e-4)
    assert Image.open(tmp_path / "p.png").width > 300
    assert len(jmarl.load_dataset(tmp_path / "b.vlt").returns) == 9


@pytest.mark.parametrize(
    ("name", "mean", "shape"),
    [("odis-3m-medium.h5", 14.004, (3, 30)), ("odis-cn2-expert.h5", 1.0, (2, 8))],
)
def test_the_public_files_have_their_known_returns(name, mean, shape, tmp_path):
    dataset = jmarl.load_dataset(shared_data(name))
    assert (len(dataset.returns), dataset.rows.obs.shape[1:]) == (2000, shape)
    assert dataset.returns.mean() == pytest.approx(mean, abs=5e-4)
    through = jmarl.load_dataset(jmarl.save_dataset(dataset, tmp_path / "a.vlt"))
    back = jmarl.load_dataset(jmarl.save_dataset(through, tmp_path / "a.h5"))
    assert same_bits(back.rows, dataset.rows)
