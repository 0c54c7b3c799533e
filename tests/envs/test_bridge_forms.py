"""The bridge takes what PettingZoo's API allows, and names what contradicts itself."""

import importlib
import pkgutil
import weakref

import jax
import mpe2
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from support import TINY, job_for

import jmarl
from jmarl import UsageError
from jmarl.envs.conformance import random_actions
from jmarl.envs.pettingzoo import PettingZooEnv
from jmarl.online.acting import Acting
from jmarl.online.policy import TrainedPolicy
from jmarl.online.program import OnlineProgram
from jmarl.runs import checkpoints
from jmarl.runs.api import env_config
from jmarl.runs.resolve import make_job

KEY = jax.random.key(0)
SHIPPED = [
    *(f"mpe2.{module.name}" for module in pkgutil.iter_modules(mpe2.__path__)),
    *(
        f"pettingzoo.{group}.{module.name}"
        for group in ("butterfly", "sisl", "classic")
        for module in pkgutil.iter_modules(importlib.import_module(f"pettingzoo.{group}").__path__)
        if group != "classic" or module.name.startswith("rps")
    ),
]


class Loose(ParallelEnv):
    """Three steps of 1 each, in whatever form the keywords give it."""

    metadata, possible_agents, max_cycles = {"name": "loose"}, (0, 1), 10
    views = choices = (spaces.Discrete(3, start=-1),) * 2
    look, rewards, info = 0, (1.0, 1.0), None

    def __init__(self, **fields):
        vars(self).update(fields)

    def observation_space(self, agent):
        return self.views[agent]

    def action_space(self, agent):
        return self.choices[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.state = list(self.possible_agents), 0, {"is": "data"}
        return dict.fromkeys(self.agents, self.look), {}

    def step(self, actions):
        assert all(self.choices[agent].contains(x) for agent, x in actions.items())
        self.time += 1
        flags = (dict.fromkeys(self.agents, x) for x in (self.time == 3, False, self.info or {}))
        return dict.fromkeys(self.agents, self.look), dict(enumerate(self.rewards)), *flags


def bridged(fields=None, **options):
    return PettingZooEnv(lambda: Loose(**fields or {}), **options)


def job_of(env):
    return make_job({"algo": {"name": "ippo", **TINY}, "env": env_config(env, None)}, env)


def episode(env, seed=0):
    """The outcomes of random play, straight from the pool."""
    rng, actions = np.random.default_rng(seed), []
    points = [env._pool.at(seed, np.zeros(0))]
    while points[-1].game:
        actions.append(random_actions(env.spec.actions, points[-1].seen.legal[None], rng)[0])
        points.append(env._pool.at(seed, np.array(actions)))
    return points[1:]


@pytest.mark.parametrize("name", [name for name in SHIPPED if name[-1].isdigit() and "_v" in name])
@pytest.mark.slow(every=4)
def test_every_shipped_parallel_environment_plays(name, monkeypatch):
    if "multiwalker" in name:
        pytest.importorskip("Box2D", reason="it has no wheel, and must be compiled")
    monkeypatch.setattr("jmarl.envs.pettingzoo_game.FEWEST_STEPS", 5)
    env = jmarl.make_env(f"pettingzoo/{name}", max_cycles=4, cooperative=True)
    points = episode(env)
    assert not env.doubts and env.spec.max_steps == 4 and 1 <= len(points) <= 4
    assert points[-1].seen.obs.shape == (env.spec.num_agents, env.spec.obs_size)


def test_flags_end_an_episode_though_its_agents_stay_listed():
    env = bridged()
    assert [point.outcome.terminated for point in episode(env)] == [False, False, True]
    assert env.spec.state_size is None


@pytest.mark.parametrize(
    "choices",
    [
        (spaces.Discrete(3, start=-1), spaces.Discrete(2, start=7)),
        (spaces.MultiDiscrete([2, 3]), spaces.Discrete(4)),
        (spaces.MultiBinary(2), spaces.Dict(a=spaces.Discrete(2), b=spaces.MultiDiscrete([[3]]))),
        (spaces.Box(5, 9, (2,)), spaces.Box(-30, -20, (1, 3))),
    ],
)
def test_each_agent_acts_in_its_own_space_in_training_and_from_a_policy(choices):
    env = bridged({"choices": choices})
    assert len(episode(env)) == 3
    job, plain = job_of(env), Loose(choices=choices)
    policy = TrainedPolicy(Acting.of(job), job.trainer.actor.network.init(KEY), job.env.translation)
    actions = policy.act(*plain.reset())
    assert list(actions) == [0, 1] and plain.step(actions)


def test_the_masking_tutorial_s_observations_are_read():
    look = {"observation": (0, 48), "action_mask": [0, 1, 1]}
    env = bridged({"views": [spaces.MultiDiscrete([48, 48])] * 2, "look": look, "max_cycles": 3})
    seen = episode(env)[0].seen
    assert np.flatnonzero(seen.obs[0]).tolist() == [0, 49 + 48]
    assert seen.legal[0].tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"info": {"won": False}}, {"win_key": "win"}, "'win'.*won"),
        ({"rewards": (1.0, -1.0)}, {}, "add up to 0"),
        ({"rewards": (1.0, np.nan)}, {}, "gave 1 a reward of nan"),
        ({"look": 5}, {}, "not in its space"),
        ({"views": [spaces.Box(0, np.inf, ())] * 2, "look": np.inf}, {}, "observation of 0 is not"),
        ({}, {"teams": ["red"]}, "a team for each"),
        ({}, {"teams": {0: "red", 1: "blue"}, "cooperative": True}, "contradicts"),
    ],
)
def test_contradictions_are_named(fields, options, message):
    with pytest.raises(UsageError, match=message):
        job_of(bridged(fields, **options))


def test_teams_are_stated_where_names_mislead():
    crypto = "pettingzoo/mpe2.simple_crypto_v3"
    with pytest.raises(UsageError, match="suggest 3 teams"):
        job_for("ippo", crypto, env_options={"cooperative": False})
    teams = {"alice_0": "good", "bob_0": "good", "eve_0": "bad"}
    assert job_for("ippo", crypto, env_options={"teams": teams}).spec.teams == (
        "bad",
        "good",
        "good",
    )


def test_finished_episodes_are_let_go():
    env = bridged()
    frames = [weakref.ref(episode(env, seed)[-1].seen.obs) for seed in range(50)]
    assert sum(frame() is not None for frame in frames) <= 4


def test_a_replay_gives_no_illegal_action_to_an_environment_that_ignores_its_seed():
    class Unseeded(Loose):
        def reset(self, seed=None, options=None):
            Unseeded.resets += 1
            self.mask = np.arange(3) == Unseeded.resets % 3
            self.look, self.choices = {"x": 0, "action_mask": self.mask}, [spaces.Discrete(3)] * 2
            return super().reset()

        def step(self, actions):
            assert self.mask[list(actions.values())].all()
            return super().step(actions)

    Unseeded.resets = 0
    pool = PettingZooEnv(Unseeded)._pool
    assert all(pool.at(seed, np.array([[0, 1], [2, 2]])).game for seed in range(3))


@pytest.mark.parametrize("seeded", [True, False])
def test_resuming_drops_the_episodes_of_an_environment_that_ignores_its_seed(seeded, tmp_path):
    class Dice(Loose):
        def reset(self, seed=None, options=None):
            self.rewards = (np.random.default_rng(seed if seeded else None).random(),) * 2
            return super().reset()

    algo = {"name": "ippo", **TINY, "rollout_steps": 2}
    env = PettingZooEnv(Dice)
    program = OnlineProgram(make_job({"algo": algo, "env": env_config(env, None)}, env))
    state = program.chunk(program.start(None, False), np.ones(1, bool), 0, 1)[0]
    checkpoints.save(tmp_path, 1, program.parts(state, False), False)
    players = program.start(tmp_path / "1", False).players
    assert state.players.returns.all()
    assert (players.returns.all(), players.over.all()) == (seeded, not seeded)


def test_a_module_in_the_current_folder_is_found_and_its_failure_is_one_line(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fragile.py").write_text(
        "from mpe2 import simple_v3\n"
        "def parallel_env(made=[]):\n"
        "    made.append(env := simple_v3.parallel_env())\n"
        "    env.step = env.step if len(made) == 1 else lambda actions: 1 / 0\n"
        "    return env\n"
    )
    with pytest.raises(UsageError, match=r"^The environment's step raised ZeroDiv.*fragile\.py:4"):
        jmarl.train("ippo", "pettingzoo/fragile", settings=TINY, eval_episodes=0, quiet=True)
    assert "Traceback" not in capfd.readouterr().err


def test_a_walker_may_fall_though_the_state_then_breaks():
    pytest.importorskip("Box2D", reason="it has no wheel, and must be compiled")
    (name,) = (name for name in SHIPPED if "multiwalker_v" in name)
    assert episode(jmarl.make_env(f"pettingzoo/{name}"))[-1].outcome.terminated
