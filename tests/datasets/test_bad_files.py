"""A bad dataset is refused with its file and its field, and a failed write leaves nothing."""

import json
import shutil

import h5py
import numpy as np
import pytest
from support import random_steps

import jmarl
from jmarl.datasets import hdf5
from jmarl.errors import UsageError


@pytest.fixture
def file(tmp_path):
    return jmarl.write_dataset(tmp_path / "good.h5", **random_steps())


@pytest.fixture
def vault(tmp_path):
    return jmarl.write_dataset(tmp_path / "good.vlt/Good", **random_steps())


def refusal(path):
    with pytest.raises(UsageError) as caught:
        jmarl.load_dataset(path)
    assert str(path) in str(caught.value)
    return str(caught.value)


def with_value(index, value):
    def change(x):
        x = x.astype(np.result_type(x, value))
        x[index] = value
        return x

    return change


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("reward", None, "`reward` is missing"),
        ("avail_actions", None, "`avail_actions` is missing"),
        ("state", lambda x: x[:-1], "`state` must start with [9, 7]"),
        ("actions", lambda x: x[:, :, :1], "`actions` must have the axes"),
        ("obs", with_value((2, 1, 0, 0), np.nan), "`obs` must be finite, and is not, in episode 2"),
        ("reward", with_value((0, 0), np.inf), "`reward` must be finite"),
        ("actions", with_value((0, 0), 5), "`actions` must be a whole number below 5"),
        ("actions", with_value((0, 0), 0.5), "`actions` must be a whole number"),
        ("avail_actions", with_value((1, 0), 0), "marks as illegal, in episode 1 at step 0"),
        ("filled", with_value((0, 0), 0), "`filled` must mark each episode's first rows"),
        ("filled", np.zeros_like, "`filled` must mark at least one step"),
        ("terminated", with_value((0, 0), 1), "ends an episode that `filled` says goes on"),
        ("terminated", with_value((0, 0), 2), "`terminated` must hold only 0 and 1"),
        ("obs", lambda x: x.astype("S4"), "`obs` must hold numbers"),
    ],
)
def test_a_bad_field_is_named(file, key, change, message):
    with h5py.File(file, "r+") as opened:
        values = opened[key][:]
        del opened[key]
        if change:
            opened[key] = change(values)
    assert message in refusal(file)


def test_missing_cut_off_and_foreign_files(file, tmp_path):
    assert "There is no dataset" in refusal(tmp_path / "absent.h5")
    (tmp_path / "empty").mkdir()
    assert "holds no dataset" in refusal(tmp_path / "empty")
    for content in (file.read_bytes()[:-2000], b"obs,action\n1,2\n", b""):
        file.write_bytes(content)
        assert "is not a whole HDF5 file" in refusal(file)


def test_flipped_bits_are_noticed(file):
    with h5py.File(file) as opened:
        place = opened["obs"].id.get_chunk_info(0).byte_offset + 40
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)
    assert "is damaged" in refusal(file)


def test_a_newer_format_asks_for_an_upgrade(file):
    with h5py.File(file, "r+") as opened:
        opened.attrs["jmarl"] = json.dumps({"format": 2})
    assert "Upgrade jmarl" in refusal(file)


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_folder_that_lacks_a_part_is_not_whole(lost, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "EPISODES_PER_PART", 3)
    folder = jmarl.write_dataset(tmp_path / "parts", **random_steps())
    (folder / f"part_{lost}.h5").unlink()
    assert f"lacks part_{lost}.h5" in refusal(folder)


def test_parts_must_agree(file, tmp_path):
    jmarl.write_dataset(tmp_path / "other.h5", **random_steps(state=False))
    assert "a step's state is float32 [0]" in refusal(tmp_path)


def test_bad_vaults(vault):
    shutil.copytree(vault, vault.with_name("Poor"))
    assert "several folders (Good, Poor)" in refusal(vault.parent)
    metadata = json.loads((vault / "metadata.json").read_text())
    for data in (vault / "d").iterdir():
        data.write_bytes(data.read_bytes()[:10])
    assert "is damaged" in refusal(vault)
    del metadata["structure_shape"]["rewards"]
    (vault / "metadata.json").write_text(json.dumps(metadata))
    assert "`rewards` is missing" in refusal(vault)
    (vault / "metadata.json").write_text("[]")
    assert "is not a vault's" in refusal(vault)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"terminated": 0 * a["terminated"], "truncated": None}, "no episode's end"),
        (lambda a: {"reward": a["reward"][:-1]}, "`reward` must have"),
        (lambda a: {"reward": np.tile(a["reward"], 3)}, "must have 1 or 2 values"),
        (lambda a: {"final_state": None}, "`final_state` is missing"),
        (lambda a: {"final_obs": a["final_obs"][:, :1]}, "`final_obs` must be"),
        (lambda a: {"legal": None, "final_legal": None}, "`legal` is missing"),
    ],
)
def test_bad_arrays_write_nothing(change, message, tmp_path):
    arrays = random_steps()
    with pytest.raises(UsageError, match=message):
        jmarl.write_dataset(tmp_path / "a.h5", **arrays | change(arrays))
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(file):
    before = file.read_bytes()
    with pytest.raises(UsageError, match="exists already"):
        jmarl.write_dataset(file, **random_steps(seed=1))
    assert file.read_bytes() == before


@pytest.mark.parametrize("name", ["a.h5", "parts", "a.vlt"])
def test_a_dataset_appears_only_when_it_is_whole(file, name, tmp_path, monkeypatch):
    dataset, out = jmarl.load_dataset(file), tmp_path / "out" / name
    blocks = type(dataset).blocks

    def interrupted(*args):
        yield next(blocks(*args))
        assert not out.exists()  # which is what a kill at this moment would leave
        with pytest.raises(UsageError, match="holds no dataset"):
            jmarl.load_dataset(out.parent)
        raise KeyboardInterrupt

    monkeypatch.setattr(type(dataset), "blocks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jmarl.save_dataset(dataset, out)
    assert not list(out.parent.iterdir())
