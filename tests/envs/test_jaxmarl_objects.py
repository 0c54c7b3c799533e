"""A user's own JaxMARL object, and pictures of JaxMARL's environments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from support import TINY

import jmarl
from jmarl.envs.jaxmarl_objects import JaxMarlObject
from jmarl.envs.jaxmarl_options import environments, jaxmarl
from jmarl.envs.registry import as_env

KEY = jax.random.key(0)


class Stop(environments.MultiAgentEnv):
    """Every step pays 1, and action 1 ends the game. Action 2 is illegal."""

    def __init__(self):
        super().__init__(2)
        self.agents, self.max_steps = ["a", "b"], 3
        self.action_spaces = dict.fromkeys(self.agents, environments.spaces.Discrete(3))

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.zeros(1)), jnp.int32(0)

    def step_env(self, key, state, actions):
        done = {"__all__": (actions["a"] == 1) | (state + 1 >= self.max_steps)}
        obs, reward = (dict.fromkeys(self.agents, x) for x in (jnp.ones(1), 1.0))
        return obs, state + 1, reward, done, {}

    def get_avail_actions(self, state):
        return dict.fromkeys(self.agents, jnp.array([1, 1, 0]))


def test_done_is_a_termination_before_the_limit_and_a_truncation_at_it():
    env = as_env(Stop())
    for actions, ending in ([0, 1], (True, False)), ([0, 0, 0], (False, True)):
        state, seen = env.reset(KEY)
        flags = []
        for action in actions:
            state, seen, outcome = env.step(KEY, state, jnp.array([action, 0]))
            flags.append((bool(outcome.terminated), bool(outcome.truncated)))
        assert flags == [(False, False)] * (len(actions) - 1) + [ending]
    assert seen.legal.tolist() == [[True, True, False]] * 2
    assert JaxMarlObject(Stop(), shared_reward=True).spec.shared_reward


def test_an_object_trains_and_opens_again(tmp_path):
    run = jmarl.train("ippo", Stop(), settings=TINY, steps=1000, out=tmp_path, quiet=True)
    assert run.summary["eval"] == jmarl.evaluate(tmp_path, env=Stop()) == {"return": [6]}


def test_jaxmarls_own_object_is_known_and_a_wrapper_is_refused():
    from jaxmarl.wrappers.baselines import LogWrapper

    tag = jaxmarl.make("MPE_simple_tag_v3")
    ours, named = as_env(tag).spec, jmarl.make_env("jaxmarl/MPE_simple_tag_v3").spec
    assert (ours.teams, ours.max_steps) == (named.teams, named.max_steps)
    with pytest.raises(jmarl.UsageError, match="skip the `step` of LogWrapper"):
        as_env(LogWrapper(tag))


@pytest.mark.parametrize(
    "name",
    [
        *("MPE_simple_tag_v3", "HeuristicEnemySMAX", "overcooked", "overcooked_v2"),
        *("coin_game", "storm", "storm_2p", "storm_np", "jaxnav"),
    ],
)
@pytest.mark.slow(every=3)
def test_an_environment_draws_its_state(name):
    env, figure = jmarl.make_env(f"jaxmarl/{name}"), Figure(figsize=(2, 2))
    canvas, axes = FigureCanvasAgg(figure), figure.add_axes((0, 0, 1, 1))
    env.draw(axes, jax.device_get(jax.jit(env.initial)(KEY)))
    canvas.draw()
    assert len(np.unique(np.asarray(canvas.buffer_rgba()).reshape(-1, 4), axis=0)) > 10


def test_shaping_passes_through():
    class Guided(Stop):
        def step_env(self, *given):
            return *super().step_env(*given)[:4], {"shaped_reward": {"a": 3, "b": 5}}

    env = as_env(Guided())
    outcome = env.advance(KEY, env.initial(KEY), jnp.zeros(2, int))[1]
    assert (outcome.shaping.tolist(), outcome.reward.tolist()) == ([3, 5], [1, 1])
