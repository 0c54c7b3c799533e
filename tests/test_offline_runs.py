"""Offline runs: where they are evaluated, several tasks, streaming, resuming and refusals."""

import itertools
import os
import shutil
import signal

import h5py
import jax
import numpy as np
import pytest
from support import OFFLINE, random_steps, same_bits, shared_data

import jmarl
from jmarl.cli import main
from jmarl.offline.program import OfflineProgram
from jmarl.runs.folder import RunFolder
from jmarl.runs.interrupts import Interrupted
from jmarl.runs.program import program_for
from jmarl.runs.resolve import make_job

SMALL = {"hidden_size": 8, "layers": 1, "batch_size": 4}
RUN = {"steps": 20, "eval_episodes": 8, "evaluations": 1, "log_points": 4, "quiet": True}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    spreads = {
        "two": {"num_agents": 2},
        "three": {"num_agents": 3},
        "continuous": {"actions": "continuous"},
    }
    for name, options in spreads.items():
        given = {"env": "mpe/spread", "env_options": options | {"max_steps": 4}}
        jmarl.collect(**given, quality="random", episodes=40, out=folder / f"{name}.h5")
    jmarl.write_dataset(folder / "own.h5", **random_steps(episodes=40), env="starcraft/3m")
    jmarl.write_dataset(folder / "anonymous.h5", **random_steps())
    return folder


def train(algo, dataset, out, settings=(), **run):
    return jmarl.train(algo, dataset=dataset, settings=SMALL | dict(settings), out=out, **RUN | run)


def test_a_run_is_evaluated_in_its_datasets_environment_even_once_that_is_gone(data, tmp_path):
    path = shutil.copy(data / "two.h5", tmp_path)
    run = train("bc", path, tmp_path / "run", seeds=2)
    os.remove(path)
    assert list(run.summary["eval"]) == ["return"] and run.summary["steps"] == 20
    assert jmarl.evaluate(run.path) == run.summary["eval"]
    assert jmarl.render(run.path).exists()


def test_without_its_environment_a_run_reports_held_out_figures(data, tmp_path, capsys):
    run = train("bc", data / "own.h5", tmp_path)
    assert set(run.summary["eval"]) == {"held_out_loss", "action_accuracy"}
    assert jmarl.evaluate(run.path) == run.summary["eval"]
    assert main(["render", str(run.path)]) == 2 and "starcraft/3m" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("algo", "name"),
    list(zip(OFFLINE, itertools.cycle(["odis-3m-medium.h5", "odis-cn2-expert.h5"]))),
)
@pytest.mark.slow(every=3)
def test_every_algorithm_trains_on_the_public_files(algo, name, tmp_path):
    run = train(algo, shared_data(name), tmp_path)
    assert "return" not in run.summary["eval"] and "diverged" not in run.summary
    assert np.isfinite([row["loss"] for row in RunFolder(run.path).read_log()]).all()


@pytest.mark.parametrize("algo", ["bc", "qmix_cql", "matd3_bc"])
@pytest.mark.slow(every=3)
def test_several_tasks_share_weights_that_also_play_an_unseen_one(algo, data, tmp_path):
    unseen = [{"name": "mpe/spread", "num_agents": 5, "max_steps": 4}]
    run = train(algo, [data / "two.h5", data / "three.h5"], tmp_path, unseen=unseen)
    scores = {name: score for name, (score,) in run.summary["eval"].items()}
    labels = ",num_agents=2", "", ",num_agents=5"
    two, three, five = (scores[f"mpe/spread(max_steps=4{label})/return"] for label in labels)
    assert five < three < two and scores["return"] == pytest.approx((two + three) / 2)


def test_seeds_and_cpu_devices_share_one_copy_of_the_data(data):
    job = make_job({"algo": {"name": "bc"}, "dataset": data / "two.h5", "seeds": 4})
    program = program_for(job)
    (data,) = program.loader.training(0)
    assert data.sequences.obs.shape == (40, 5, 2, job.spec.obs_size) and program.mesh.size == 2
    assert len({s.data.unsafe_buffer_pointer() for s in data.sequences.obs.addressable_shards}) == 1


def test_streaming_shows_every_sequence_within_the_room(data):
    algo = {"name": "bc", "device_gib": 6000 / 2**30, "batch_size": 4}
    loader = program_for(make_job({"algo": algo, "dataset": data / "two.h5"})).loader
    spans, seen = list(loader.spans(0, 30, 30)), set()
    assert [end for _, end, _ in spans[:-1]] == [begin for begin, _, _ in spans[1:]]
    for *_, visit in spans:
        (data,) = loader.training(visit)
        assert sum(x.nbytes for x in jax.tree.leaves(data)) < 7000
        seen |= {sequence.tobytes() for sequence in np.asarray(data.sequences.obs)}
    assert len(seen) == 40


def test_a_streamed_run_resumes_bit_for_bit_unless_its_data_changed(data, tmp_path, monkeypatch):
    path, settings = shutil.copy(data / "two.h5", tmp_path), {"device_gib": 6000 / 2**30}
    whole, chunk = train("vdn_cql", path, tmp_path / "whole", settings), OfflineProgram.chunk

    def interrupted(self, state, healthy, start, stop):
        if stop > 6:
            signal.raise_signal(signal.SIGINT)
        return chunk(self, state, healthy, start, stop)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(OfflineProgram, "chunk", interrupted)
        train("vdn_cql", path, tmp_path / "cut", settings)
    with h5py.File(path, "r+") as file:
        file["reward"][0, 0] = 1
    with pytest.raises(jmarl.UsageError, match="has changed since this run started"):
        jmarl.resume(tmp_path / "cut")
    shutil.copy(data / "two.h5", path)
    jmarl.resume(tmp_path / "cut")
    assert same_bits(jmarl.load_params(tmp_path / "cut"), jmarl.load_params(whole.path))


def test_data_from_another_version_of_the_environment_warns(data, tmp_path):
    with h5py.File(shutil.copy(data / "two.h5", tmp_path), "r+") as file:
        stamp = file.attrs["jmarl"]
        file.attrs["jmarl"] = stamp.replace('"env_version": "', '"env_version": "old-')
    with pytest.warns(UserWarning, match="recorded in version old-"):
        make_job({"algo": {"name": "bc"}, "dataset": tmp_path / "two.h5"})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=bc env=mpe/spread", "Give it data"),
        ("algo=qmix env=mpe/spread dataset=@two.h5", "learns online"),
        ("algo=bc dataset=@absent.h5", "There is no dataset at"),
        ("algo=bc dataset=@two.h5 env=mpe/reference", "only where its data comes from"),
        ("algo=bc dataset=@two.h5 env.num_agents=3", "only where its data comes from"),
        ("algo=bc dataset=@anonymous.h5 env=smax/3m", "agents is 2, and smax/3m expects 3"),
        ("algo=qmix_cql dataset=@continuous.h5", "needs discrete actions"),
        ("algo=maicq dataset=@continuous.h5", "needs discrete actions"),
        ("algo=qmix_cql dataset=@two.h5 algo.torso=starformer", "is for bc"),
        ("algo=qmix_cql dataset=@two.h5 algo.penalty=global", "global_raw"),
        ("algo=maicq dataset=[@two.h5,@three.h5]", "cannot share"),
        ("algo=bc dataset=@two.h5 unseen=[smax/3m]", "cannot share"),
        ("algo=bc dataset=[@two.h5,@own.h5]", "declares its entities"),
        ("algo=bc dataset=@two.h5 algo.held_out=1", "is left to train on"),
    ],
)
def test_mistakes_exit_2_before_a_run_starts(data, words, message, tmp_path, capsys):
    words = [word.replace("@", f"{data}/") for word in words.split()]
    assert main(["train", *words, f"out={tmp_path}/run"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
