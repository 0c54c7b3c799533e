"""PettingZoo's environments through the bridge, and a user's own from a file."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo import ParallelEnv

import jmarl
from jmarl import UsageError
from jmarl.cli import main
from jmarl.envs.pettingzoo import PettingZooEnv

SPREAD = "pettingzoo/mpe2.simple_spread_v4"


class Doors(ParallelEnv):
    """Each agent must name the open door, of two legal ones. A wrong agent leaves."""

    possible_agents, metadata, made = ("walker_0", "walker_1"), {"name": "doors"}, 0

    def __init__(self):
        Doors.made += 1

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(2), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3, start=10)

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.time = (
            list(self.possible_agents),
            np.random.default_rng(seed),
            0,
        )
        return self._look(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert actions.keys() == set(self.agents) and 12 not in actions.values()
        self.time += 1
        right = {agent: action == 10 + self.door for agent, action in actions.items()}
        ended = {agent: not ok or self.time == 3 for agent, ok in right.items()}
        self.agents = [agent for agent in actions if not ended[agent]]
        infos = {agent: {"through": ok and self.time == 3} for agent, ok in right.items()}
        return self._look(actions), right, ended, dict.fromkeys(actions, False), infos

    def _look(self, agents):
        self.door = int(self.rng.integers(2))
        return {a: {"observation": self.door, "action_mask": np.array([1, 1, 0])} for a in agents}


@pytest.mark.parametrize("continuous", [False, True])
def test_the_bridge_plays_the_same_episode_and_can_replay_it(continuous):
    options = {"max_cycles": 4, "continuous_actions": continuous}
    env, plain = jmarl.make_env(SPREAD, **options), simple_spread_v4.parallel_env(**options)
    state, seen = env.reset(jax.random.key(0))
    obs, rng, step = (
        plain.reset(seed=int(state.seed))[0],
        np.random.default_rng(0),
        jax.jit(env.step),
    )
    for time in range(4):
        np.testing.assert_array_equal(seen.obs, list(obs.values()))
        action = rng.random((3, 5), np.float32) if continuous else rng.integers(5, size=3)
        state, seen, outcome = step(jax.random.key(time), state, action)
        obs, reward, *_ = plain.step(dict(zip(plain.agents, action, strict=True)))
        np.testing.assert_allclose(outcome.reward, list(reward.values()), rtol=1e-6)
        assert (outcome.truncated, outcome.terminated) == (time == 3, False)
    np.testing.assert_array_equal(seen.obs, list(obs.values()))  # the true final one
    np.testing.assert_array_equal(
        jmarl.make_env(SPREAD, **options).observe(state).state, plain.state()
    )


def test_masks_leavers_and_wins_cross_the_bridge_and_are_learned(tmp_path):
    env = PettingZooEnv(Doors, max_steps=3, win_key="through")
    jmarl.check_env(env)
    settings, before = {"num_envs": 16, "hidden_size": 16, "warmup_steps": 100}, Doors.made
    run = jmarl.train(
        "vdn",
        env,
        settings=settings,
        steps=2000,
        seeds=2,
        eval_episodes=20,
        evaluations=2,
        out=tmp_path,
        quiet=True,
    )
    assert run.summary["eval"] == {"return": [6, 6], "win_rate": [1, 1]}
    assert Doors.made - before <= 2 * (16 + env.parallel_episodes)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pettingzoo/no_such_module", {}, "No module named"),
        (SPREAD, {"colour": 1}, "colour"),
        (f"{SPREAD}:env", {}, "turn-based"),
        ("pettingzoo/mpe2.simple_tag_v4", {}, "one team"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(UsageError, match=message):
        jmarl.make_env(name, **options)


def test_a_file_s_environment_takes_options_and_is_found_again(tmp_path, monkeypatch, capsys):
    (tmp_path / "my env.py").write_text(
        "import jmarl\n"
        "def env(crowd: int = 3): return jmarl.make_env('mpe/spread', num_agents=crowd)"
    )
    monkeypatch.chdir(tmp_path)
    words = (
        "algo=ippo",
        "env=my env.py",
        "algo.hidden_size=8",
        "steps=1",
        "evaluations=0",
        "eval_episodes=0",
    )
    assert main(["train", *words, "env.crowds=2"]) == 2 and "'crowd'" in capsys.readouterr().err
    assert main(["train", *words, "env.crowd=2", "out=run"]) == 0
    monkeypatch.chdir("/")
    assert jmarl.load_policy(tmp_path / "run").spec.num_agents == 2
