"""A run keeps the code that it ran, and shares a row only with its equals."""

import itertools
import json
import os
import sys

import numpy as np
import pytest
from support import TINY, Tagged, job_for

import jmarl
from jmarl import UsageError
from jmarl.cli import main
from jmarl.compare.comparison import ALL, SECONDS, Comparison
from jmarl.runs.api import env_config
from jmarl.runs.folder import RunFolder
from jmarl.runs.resolve import make_job

GAME = """
from pathlib import Path
import jax.numpy as jnp
from jmarl.envs import Discrete, Env, EnvSpec, Observation, Outcome

class Coin(Env):
    spec = EnvSpec(("a", "b"), 1, Discrete((2, 2)), max_steps=1, shared_reward=True)
    def __init__(self, scale: float = 1.0, name: str = ""):
        self.scale, self.name = scale, name
        self.board = Path(__file__).with_name("board.txt").read_text()
    def initial(self, key): return jnp.int32(0)
    def observe(self, state):
        return Observation(jnp.ones((2, 1)), jnp.ones((2, 2), bool), jnp.ones(2, bool))
    def advance(self, key, state, action):
        from rules import prizes
        no = jnp.bool(False)
        return state, Outcome(jnp.full(2, prizes.PRIZE * self.scale), ~no, no, no)

env = Coin
"""


def game_in(folder, prize=1.0):
    (folder / "rules").mkdir(parents=True, exist_ok=True)
    (folder / "rules/prizes.py").write_text("from .amounts import PRIZE")
    (folder / "rules/amounts.py").write_text(f"PRIZE = {prize}")
    os.utime(folder / "rules/amounts.py", (0, 0))  # as cached bytecode would not notice
    (folder / "board.txt").write_text("..")
    (folder / "game.py").write_text(GAME)
    return str(folder / "game.py")


def prize_of(env):
    return float(env.advance(None, 0, None)[1].reward[0])


def stored(job, path, score=1.0, seconds=1, **scores):
    """As if it had been trained."""
    path.mkdir(parents=True)
    folder, seeds = RunFolder(path), job.seeds
    folder.write_job(job)
    rows = itertools.product(seeds, (1, 2))
    folder.log([{"seed": s, "steps": t, "train_s": seconds * t, "return": score} for s, t in rows])
    figures = {name: [x] * len(seeds) for name, x in ({"return": score} | scores).items()}
    folder.write_summary({"seeds": seeds, "compile_s": 0, "eval": figures})
    return folder


def test_files_have_their_own_modules_and_are_never_stale(tmp_path):
    files = game_in(tmp_path / "a", 1.0), game_in(tmp_path / "b", 2.0)
    assert [prize_of(jmarl.make_env(file)) for file in files] == [1, 2]
    assert prize_of(jmarl.make_env(game_in(tmp_path / "a", 3.0))) == 3
    assert "rules" not in sys.modules


def test_a_run_uses_the_code_that_it_kept_or_refuses(tmp_path):
    file = game_in(tmp_path / "a")
    folder = stored(job_for("ippo", file), tmp_path / "run")
    game_in(tmp_path / "a", 50.0)
    assert prize_of(folder.read_job().env) == 1
    os.remove(file)
    assert prize_of(folder.read_job().env) == 1
    (tmp_path / "a/board.txt").write_text("#.")
    with pytest.raises(UsageError, match=r"game\.py now is.*board"):
        folder.read_job()
    next(folder.path.glob("code/*/rules/amounts.py")).unlink()
    with pytest.raises(UsageError, match=r"lost .*amounts\.py"):
        folder.read_job()


def test_a_missing_module_is_named(tmp_path):
    (tmp_path / "game.py").write_text("import absent_helper")
    with pytest.raises(UsageError, match="absent_helper"):
        jmarl.make_env(str(tmp_path / "game.py"))


def test_another_object_is_refused_by_what_differs(tmp_path):
    def task(bonus, log):
        return jmarl.TextTask(
            items=["a"], formatters=[str], reward=lambda x: log.append(x) or bonus
        )

    def job(algo, env, **settings):
        return make_job({"algo": {"name": algo, **settings}, "env": env_config(env, None)}, env)

    folder = stored(job("ippo", Tagged()), tmp_path / "a")
    assert folder.read_job(Tagged())
    with pytest.raises(UsageError, match="differ in: spec"):
        folder.read_job(Tagged(fixed_length=True))
    with pytest.raises(UsageError, match="given as a Python object"):
        jmarl.evaluate(folder.path, env="mpe/spread")
    folder = stored(job("magrpo", task(1, []), model="scratch"), tmp_path / "b")
    assert folder.read_job(task(1, ["used"]))
    with pytest.raises(UsageError, match="differ in: reward"):
        folder.read_job(task(2, []))


def test_an_option_called_name_reaches_the_constructor(tmp_path, capsys):
    file = game_in(tmp_path)
    assert main(["train", "algo=ippo", f"env={file}", "env.name=left", "--help"]) == 0
    assert "game.py" in capsys.readouterr().out
    job = make_job({"algo": {"name": "ippo"}, "env": env_config(file, {"name": "left"})})
    assert stored(job, tmp_path / "run").read_job().env.name == "left"


@pytest.mark.parametrize("seed", range(3))
def test_runs_share_a_row_exactly_when_method_and_task_are_the_same(seed, tmp_path):
    random, source = np.random.default_rng(seed), jmarl.__path__[-1] + "/baselines/ippo.py"
    truth = {}
    for number in range(40):
        # The first five make a difference, and the others must not.
        edit, lr, steps, prize, scale, as_object, stated = (random.random(7) < 0.25).tolist()
        place = tmp_path / f"code{number}"
        file, algo = game_in(place, 1.0 + prize), place / "ippo.py"
        with open(source) as original:
            algo.write_text(original.read().replace("gain=0.01", f"gain={0.01 + edit}"))
        options = {"scale": 1.0 + scale} if scale or stated else {}
        env = jmarl.make_env(file, **options) if as_object else None
        settings = {"lr": 0.1} if lr else {"lr": 3e-3} if stated else {}
        config = {
            "algo": {"name": str(algo), **settings},
            "env": env_config(env, None) if env else {"name": file, **options},
            **{"steps": 100 + steps, "seed": number, "log_points": 1 + stated},
        }
        stored(make_job(config, env), tmp_path / "runs" / str(number))
        truth[number] = edit, lr, steps, prize, scale, as_object
    rows = [row for row in Comparison([tmp_path / "runs"]).rows() if row["task"] != ALL]
    found = {frozenset(map(int, row["runs"].split())) for row in rows}
    assert found == {frozenset(n for n in truth if truth[n] == own) for own in truth.values()}


def test_data_is_told_apart_by_what_it_holds(tmp_path):
    def run(name, reward, seed):
        arrays = {"obs": np.zeros((2, 1, 1)), "action": [[0.5]] * 2, "terminated": [True] * 2}
        path = jmarl.write_dataset(tmp_path / name, **arrays, reward=[reward] * 2)
        job = make_job({"algo": {"name": "bc"}, "dataset": str(path), "seed": seed})
        stored(job, tmp_path / "runs" / str(seed))
        path.unlink()

    run("x.h5", 1.0, 0), run("x.h5", 2.0, 1), run("y.h5", 1.0, 2)
    rows = Comparison([tmp_path / "runs"]).rows()
    assert [row["runs"] for row in rows if row["task"] != ALL] == ["0 2", "1"]


def test_a_table_shows_budgets_finds_sweeps_and_draws_all_tasks(tmp_path):
    stored(job_for("ippo", "toy/target", steps=111), tmp_path / "a", seconds=1)
    stored(job_for("ippo", "toy/memory", steps=222), tmp_path / "sweep/0", seconds=100)
    table = jmarl.plot([tmp_path], tmp_path / "a.png")
    assert "| 111 |" in table and "| 222 |" in table
    comparison = Comparison([tmp_path])
    assert len(comparison.curve(comparison.panels[ALL]["ippo"], SECONDS)[0]) > 1


def sweep_of(path, jobs, scores):
    for number, (job, own) in enumerate(zip(jobs, scores, strict=True)):
        stored(job, path / str(number), **own)
    (path / "sweep.json").write_text(json.dumps({"format": 1, "batches": [[0], [1]]}))
    return ["resume", str(path)]


def test_a_sweep_ranks_only_its_own_points_and_only_by_what_compares(tmp_path, capsys):
    def jobs(env):
        return [job_for("ippo", env, TINY | {"lr": lr}) for lr in (0.1, 0.2)]

    stored(job_for("mappo", "toy/target"), tmp_path / "a/earlier")
    scores = [{"held_out_loss": x, "action_accuracy": x} for x in (0.1, 0.9)]
    words = sweep_of(tmp_path / "a", jobs("toy/target"), scores)
    for point in "01":  # as offline, without an environment
        folder = RunFolder(tmp_path / "a" / point)
        summary = json.loads(folder.summary.read_text())
        del summary["eval"]["return"]
        folder.write_summary(summary | {"diverged": {"0": 0}})
    assert main(words) == 1  # every seed diverged
    table = capsys.readouterr().out
    assert table.index("lr=0.2") < table.index("lr=0.1") and "mappo" not in table

    scores = [{"return/agents": x} for x in (1, 2)]
    assert main(sweep_of(tmp_path / "b", jobs("mpe/tag"), scores)) == 0
    table = capsys.readouterr().out
    assert table.index("lr=0.1") < table.index("lr=0.2") and "Not ranked" in table
