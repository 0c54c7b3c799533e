"""Trained policies: as pure functions, exported, frozen in a game, and in cross-play."""

import json
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TINY, for_torso

import jmarl
from jmarl import UsageError
from jmarl.cli import main
from jmarl.envs import Discrete, Env, EnvSpec, Observation, Outcome
from jmarl.loops.evaluation import begin, play_step
from jmarl.online.acting import Acting
from jmarl.online.frozen import Frozen
from jmarl.online.policy import TrainedPolicy
from jmarl.runs.opening import open_run
from jmarl.runs.resolve import make_job

KEY = jax.random.key(0)
FORMS = {
    "gru": {"torso": "gru", "previous_action": True},
    "starformer": {"torso": "starformer", "window": 3, "layers": 1},
}


def train(out, env, settings=(), **run):
    settings, run = for_torso(TINY | dict(settings)), {"steps": 100, "evaluations": 0} | run
    return jmarl.train(
        "ippo", env, settings=settings, out=out, quiet=True, eval_episodes=0, **run
    ).path


@pytest.fixture(scope="module", params=FORMS)
def run(request, tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("run"), "mpe/tag", FORMS[request.param] | {"lr": 1e-9}, seeds=2
    )


def test_the_pure_function_plays_as_an_evaluation_does(run):
    program, learner, _ = open_run(run)
    policy, env, trainer = jmarl.load_policy(run, 1), program.job.env, program.job.trainer
    params = jax.tree.map(lambda x: x[1], program.acting_params(learner))
    step = jax.jit(lambda play: play_step(trainer.env, trainer.actor, params, play, KEY))
    act, carry = policy.as_function()
    act, carry = jax.jit(jax.vmap(act)), jax.tree.map(lambda x: jnp.stack([x] * 6), carry)
    play, reward = begin(trainer.env, trainer.actor, KEY, 6), jnp.zeros((6, 4))
    for _ in range(8):
        seen = env.observe_batch(play.states.inner)
        carry, action = act(carry, seen.obs, seen.legal, reward)
        np.testing.assert_array_equal(policy.act(seen.obs[0], reward=reward[0]), action[0])
        play, outcome = step(play)
        played = jnp.moveaxis(play.states.added, env.batch_axis, 0)[..., :5].argmax(-1)
        np.testing.assert_array_equal(action, played)
        reward = outcome.reward
    assert len(np.unique(action)) > 1


ALONE = """
import json, sys, jax, numpy as np
from pathlib import Path
sys.modules.update(jmarl=None, flax=None)
start, act, many = (
    jax.export.deserialize(bytearray(Path(f"{name}.bin").read_bytes())).call
    for name in ("start", "act", "act_batch")
)
obs, carry, actions = np.load("obs.npy"), start(), []
rest = [np.ones((4, 5), bool), np.ones(4, "f")][: len(json.load(open("policy.json"))["inputs"]) - 1]
for row in obs:
    batch = jax.tree.map(lambda x: np.stack([x] * 3), (carry, row, *rest))
    carry, action = act(carry, row, *rest)
    assert (many(*batch)[1] == action).all()
    actions.append(action.tolist())
print(actions)
"""


def test_an_exported_policy_runs_without_jmarl(run, tmp_path):
    out, policy = tmp_path / "policy", jmarl.load_policy(run)
    assert main(["export", str(run), f"out={out}"]) == 0
    obs = np.random.default_rng(0).normal(size=(5, 4, policy.spec.obs_size)).astype(np.float32)
    np.save(out / "obs.npy", obs)
    printed = subprocess.check_output([sys.executable, "-c", ALONE], cwd=out)
    assert json.loads(printed) == [policy.act(row, reward=np.ones(4)).tolist() for row in obs]


class Table(Env):
    """One move, which pays agent 0 ten times its action plus agent 1's, and costs agent 1 that."""

    def __init__(self, teams=None):
        self.spec = EnvSpec(("a", "b"), 1, Discrete((9, 9)), 1, fixed_length=True, teams=teams)

    def initial(self, key):
        return jnp.int32(0)

    def advance(self, key, state, action):
        paid, no = jnp.float32(10 * action[0] + action[1]), jnp.bool(False)
        return state, Outcome(
            jnp.stack([paid, -paid if self.spec.teams else 0 * paid]), ~no, no, no
        )

    def observe(self, state):
        return Observation(jnp.ones((2, 1)), jnp.ones((2, 9), bool), jnp.ones(2, bool))


@pytest.mark.parametrize("teams", [None, ("left", "right")])
@pytest.mark.slow(every=2)
def test_crossplay_pairs_every_seed_with_every_other(teams, tmp_path):
    env = Table(teams)
    runs = [
        train(tmp_path / name, env, {"lr": 1e-9} | own, seeds=seeds, seed=seed, steps=4)
        for name, own, seeds, seed in [("a", {}, 2, 0), ("b", {}, 2, 2), ("c", FORMS["gru"], 2, 5)]
    ]
    found = jmarl.crossplay(runs, 7, env=env)
    policies = [jmarl.load_policy(x["run"], x["seed"], env=env) for x in found["policies"]]
    moves = np.array([policy.act(np.ones((2, 1))) for policy in policies])
    assert len(moves) == 6 and len(set(moves[:, 0])) > 1 and len(set(moves[:, 1])) > 1
    assert found["matrix"] == (10 * moves[:, :1] + moves[:, 1]).tolist()
    if teams:
        swapped = jmarl.crossplay(runs, 7, env=env, side="right")
        assert swapped["matrix"] == (-np.array(found["matrix"]).T).tolist()


def test_crossplay_refuses_runs_of_different_tasks(run, tmp_path, capsys):
    other = shutil.copytree(run, tmp_path / "other")
    config = other / "config.yaml"
    config.write_text(config.read_text().replace("max_steps: 25", "max_steps: 30"))
    assert main(["crossplay", str(run), str(other)]) == 2
    assert "different tasks. They differ in: max_steps" in capsys.readouterr().err


AGAINST = """
import jmarl
from jmarl.baselines import ippo
from jmarl.online.frozen import Frozen

Settings = ippo.Settings

def build(cfg, env):
    return ippo.build(cfg, Frozen(env, jmarl.load_policy({run!r}, env=env), "b"))
"""


@pytest.mark.parametrize("teams", [None, ("left", "right")])
@pytest.mark.slow(every=2)
def test_a_frozen_policy_is_a_partner_or_an_opponent(teams, tmp_path):
    env = Table(teams)
    earlier = train(tmp_path / "earlier", env, {"lr": 1e-9} | FORMS["gru"], steps=4)
    policy = jmarl.load_policy(earlier, env=env)
    jmarl.check_env(Frozen(env, policy, "b"))
    (tmp_path / "mine.py").write_text(AGAINST.format(run=str(earlier)))
    run = jmarl.train(tmp_path / "mine.py", env, steps=10_000, out=tmp_path / "run", quiet=True)
    assert run.summary["eval"] == {"return": [80 + policy.act(np.ones((2, 1)))[1]]}
    jmarl.resume(earlier, env=env, steps=8, quiet=True)
    with pytest.raises(UsageError, match="was trained on version 1-frozen"):
        jmarl.evaluate(run.path, env=env)


@pytest.mark.parametrize("torso", ["gru", "starformer"])
def test_a_policy_plays_as_its_evaluation_does(torso):
    algo = for_torso({"name": "ippo", "torso": torso, "hidden_size": 8, "layers": 1})
    job = make_job({"algo": algo, "env": {"name": "mpe/spread", "actions": "continuous"}})
    (env, actor, *_), key = job.trainer, jax.random.key(0)
    params, step = (
        jax.jit(actor.network.init)(key),
        jax.jit(lambda p, x: play_step(env, actor, p, x, key)),
    )
    params = jax.tree.map(lambda x: x + 0.1 * np.cos(np.arange(x.size)).reshape(x.shape), params)
    policy, own_step = TrainedPolicy(Acting.of(job), params), jax.jit(job.env.step)
    for _ in range(2):
        play, reward = begin(env, actor, key, 1), None
        state, seen = job.env.reset(key)
        policy.reset()
        for _ in range(4):
            play, expected = step(params, play)
            state, seen, (reward, *_) = own_step(
                key, state, policy.act(seen.obs, seen.legal, reward)
            )
            np.testing.assert_allclose(reward, expected.reward[0], rtol=1e-5)
