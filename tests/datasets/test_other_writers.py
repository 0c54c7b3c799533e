"""Files as other libraries write them are read right, or refused with the option that helps."""

import shutil

import h5py
import jax
import numpy as np
import pytest
from flashbax.buffers.trajectory_buffer import TrajectoryBufferState
from flashbax.vault import Vault
from numpy.testing import assert_array_equal
from support import random_steps

import jmarl
from jmarl import UsageError
from jmarl.datasets.report import statistics
from jmarl.runs.resolve import make_job

SHAPE = 2, 10, 11  # stream, step, agent


def experience():
    random = np.random.default_rng(0)
    return {
        "observations": random.normal(size=(*SHAPE, 4)).astype(np.float32),
        "actions": random.integers(3, size=SHAPE, dtype=np.int32),
        "rewards": np.ones(SHAPE, np.float32),
        "terminals": np.broadcast_to((np.arange(10) % 5 == 4)[:, None], SHAPE),
        "truncations": np.zeros(SHAPE, bool),
        "infos": {"legals": np.ones((*SHAPE, 3), bool)},
    }


def vault(folder, data, name="a.vlt", **options):
    state = TrajectoryBufferState(experience=data, current_index=10, is_full=True)
    Vault(name, data, str(folder), "Good", **options).write(state)
    return folder / name


def as_mava(data):
    names = {"observation": "observations", "action": "actions", "reward": "rewards"}
    found = {new: data[old] for new, old in names.items()}
    return found | {"done": data["terminals"], "legal_action_mask": data["infos"]["legals"]}


def by_agent(data):
    return jax.tree.map(lambda x: {f"agent_{n}": x[:, :, n] for n in range(11)}, data)


@pytest.mark.parametrize("layout", [as_mava, by_agent])
def test_a_recorder_s_layout_reads_as_the_published_one(layout, tmp_path):
    expected = jmarl.load_dataset(vault(tmp_path, experience()))
    found = jmarl.load_dataset(vault(tmp_path, layout(experience()), "b.vlt"))
    jax.tree.map(assert_array_equal, found.rows, expected.rows)
    assert found.returns.tolist() == [5] * 4


def test_mava_s_streams_are_cut_where_they_jump(tmp_path):
    notes = {"system": {"rollout_length": 4, "num_updates_per_eval": 2}}
    found = jmarl.load_dataset(vault(tmp_path, as_mava(experience()), metadata=notes))
    assert found.lengths.tolist() == [4, 1, 3, 2] * 2
    assert statistics(found)["return"] == statistics(found)["length"] == {"mean": 5}


def test_padding_with_minus_infinity_reads_as_zeros(tmp_path):
    data = experience()
    data["observations"][:, :, 3, 2:] = -np.inf
    assert not jmarl.load_dataset(vault(tmp_path, data)).rows.obs[:, 3, 2:].any()
    data["observations"][0, 1, 0, 0] = -np.inf
    with pytest.raises(UsageError, match="must be finite"):
        jmarl.load_dataset(vault(tmp_path, data, "b.vlt"))


def test_one_odd_reward_changes_no_rule(tmp_path):
    data = experience()
    data["rewards"][1, 0, 0] = 0.5
    path = vault(tmp_path, data)
    with pytest.raises(UsageError, match="rewards=shared or rewards=individual"):
        jmarl.load_dataset(path)
    assert jmarl.load_dataset(path, rewards="shared").returns.tolist() == [5] * 4
    assert jmarl.load_dataset(path, rewards="individual").returns.tolist() == [55, 55, 54.5, 55]


def foreign(path, **changes):
    """As OffPyMARL writes it, with each array changed by a function of the file, or left out."""
    jmarl.write_dataset(path, **random_steps())
    expected = jmarl.load_dataset(path)
    with h5py.File(path, "r+") as file:
        del file.attrs["jmarl"]
        for key, change in changes.items():
            new = change and change(file)
            del file[key]
            if change:
                file[key] = new
    return expected


def test_a_team_reward_that_hdf5_repeats_counts_once(tmp_path):
    expected = foreign(tmp_path / "a.h5", reward=lambda file: file["reward"][:].repeat(2, -1))
    assert_array_equal(jmarl.load_dataset(tmp_path / "a.h5").returns, expected.returns)


def test_choices_stored_as_floats_do_not_load_as_continuous(tmp_path):
    expected = foreign(tmp_path / "a.h5", actions=lambda file: file["actions_onehot"][:])
    assert_array_equal(jmarl.load_dataset(tmp_path / "a.h5").rows.action, expected.rows.action)
    path = tmp_path / "b.h5"
    foreign(path, actions=lambda file: file["actions"][:].astype("f4"), avail_actions=None)
    with pytest.raises(UsageError, match="actions=discrete or actions=continuous"):
        jmarl.load_dataset(path)
    assert_array_equal(
        jmarl.load_dataset(path, actions="discrete").rows.action, expected.rows.action
    )
    assert jmarl.load_dataset(path, actions="continuous").action_kind == "continuous"


def test_no_episode_counts_twice(tmp_path):
    folder = jmarl.write_dataset(tmp_path / "parts", **random_steps())
    copy = shutil.copy(folder / "part_0.h5", tmp_path / "copy.h5")
    with pytest.raises(UsageError, match="same episodes twice"):
        make_job({"algo": {"name": "bc"}, "dataset": [str(folder), str(copy)]})
    shutil.copy(copy, folder / "part_0 (1).h5")
    with pytest.raises(UsageError, match=r"part_0 \(1\)\.h5"):
        jmarl.load_dataset(folder)


@pytest.mark.parametrize("stamp", [3, "[]", "{", '{"env_options": 3}', '{"components": ["a"]}'])
def test_a_malformed_stamp_is_named(stamp, tmp_path):
    path = jmarl.write_dataset(tmp_path / "a.h5", **random_steps())
    with h5py.File(path, "r+") as file:
        file.attrs["jmarl"] = stamp
    with pytest.raises(UsageError, match="`jmarl` attribute"):
        jmarl.load_dataset(path)


def test_data_of_a_user_s_environment_says_how_to_evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("jmarl.offline.tasks.logger.warning", print)
    path = jmarl.write_dataset(tmp_path / "a.h5", **random_steps(), env="game.py")
    assert make_job({"algo": {"name": "bc"}, "dataset": str(path)}).env is None
    assert "add env=game.py" in capsys.readouterr().out
