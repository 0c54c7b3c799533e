"""`check_env` accepts a sound environment, and names each way of breaking it."""

import dataclasses
import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

from jmarl.envs import (
    Continuous,
    Discrete,
    Env,
    EnvSpec,
    MultiDiscrete,
    Observation,
    Outcome,
    check_env,
)
from jmarl.errors import UsageError


class Clock(Env):
    """Counts to three. Keywords replace fields of the spec, or compute others from the count."""

    def __init__(self, **changes):
        self.changes = changes
        spec = EnvSpec(("a", "b"), obs_size=1, actions=Discrete((3, 3)), max_steps=3)
        self.spec = dataclasses.replace(
            spec, **{k: v for k, v in changes.items() if k in vars(spec)}
        )

    def changed(self, value, count):
        return value._replace(
            **{k: f(count) for k, f in self.changes.items() if k in value._fields}
        )

    def initial(self, key):
        return jnp.int32(0)

    def advance(self, key, state, action):
        reward, never = action.reshape(2, -1)[:, 0].astype(float), jnp.bool(False)
        return state + 1, self.changed(Outcome(reward, never, state + 1 >= 3, never), state + 1)

    def observe(self, state):
        legal = jnp.ones((2, self.spec.actions.width), bool)
        seen = Observation(jnp.full((2, 1), state, float), legal, jnp.ones(2, bool))
        return self.changed(seen, state)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agents": ("a", "a")}, "spec.agents must be distinct"),
        ({"actions": Discrete((3,))}, "spec.actions.sizes must have 2 entries, not 1"),
        ({"actions": Continuous((2, 2), low=1.0)}, "finite low < high"),
        ({"teams": ("x",)}, "spec.teams must have 2 entries"),
        ({"teams": ("x", "y"), "shared_reward": True}, "teams oppose"),
        ({"state_size": 2, "state_scale": (1.0,)}, "spec.state_scale must have 2 entries"),
        ({"grid_shape": (2, 2, 1)}, "spec.grid_shape"),
        ({"obs_size": 4}, "obs from observe must be float32[2, 4], not float32[2, 1]"),
        ({"state_size": 4}, "state from observe must be float32[4], not None"),
        ({"alive": lambda t: jnp.ones(2)}, "alive from observe must be bool[2], not float32[2]"),
        ({"reward": lambda t: t * 1.0}, "reward from advance must be float32[2], not float32[]"),
        ({"won": lambda t: t == 3 and True}, "advance must work under jax.jit"),
        ({"obs_bounds": (0, 2)}, "within spec.obs_bounds (0, 2), but spans 3 to 3"),
        ({"obs": lambda t: jnp.ones((2, 1)) / (t - 2)}, "obs must be finite"),
        ({"state_size": 1, "state": lambda t: jnp.ones(1) / t}, "state must be finite"),
        ({"reward": lambda t: jnp.ones(2) / (t - 2)}, "reward must be finite"),
        ({"legal": lambda t: jnp.full((2, 3), t < 3)}, "at least one action"),
        (
            {"actions": MultiDiscrete((2, 1)), "legal": lambda t: jnp.bool([[1, 1, 0]] * 2)},
            "at least one action",
        ),
        ({"actions": Discrete((3, 2))}, "false beyond each agent's own actions"),
        ({"actions": Continuous((3, 2))}, "exactly each agent's dimensions"),
        ({"max_steps": 2}, "spec.max_steps is 2, but an episode had not ended"),
        ({"max_steps": 4, "fixed_length": True}, "promises 4 steps, but an episode ended after 3"),
        ({"shared_reward": True}, "the same for every agent"),
        ({"terminated": lambda t: t == 3}, "never both"),
        ({"won": lambda t: t == 3}, "spec.has_wins must be"),
        ({"has_wins": True, "won": lambda t: t == 1}, "only on an episode's last step"),
    ],
)
def test_broken_promises_are_named(changes, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        check_env(Clock(**changes))


class DriftingType(Clock):
    def advance(self, key, state, action):
        return state + 1.0, super().advance(key, state, action)[1]


class DriftingStructure(Clock):
    def advance(self, key, state, action):
        return {"count": state}, super().advance(key, state, action)[1]


class HiddenRandomness(Clock):
    draws = itertools.count()

    def initial(self, key):
        return jnp.int32(next(self.draws))


class WrongBatchShape(Clock):
    def initial_batch(self, key, num_envs):
        return jnp.zeros(num_envs, jnp.int16)


class MixedUpActions(Clock):
    def advance_batch(self, key, states, actions):
        return super().advance_batch(key, states, actions[::-1])


class LateObservations(Clock):
    def observe_batch(self, states):
        return super().observe_batch(jnp.minimum(states, 1))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (DriftingType, "state from advance must be int32[] as it was given, not float32[]"),
        (DriftingStructure, "The state from advance must be PyTreeDef(*)"),
        (HiddenRandomness, "same result for the same key"),
        (WrongBatchShape, "state from initial_batch must be int32[8]"),
        (MixedUpActions, "advance_batch must agree with advance, but outcome.reward differs"),
        (LateObservations, "observe_batch must agree with observe, but obs differs"),
    ],
)
def test_broken_methods_are_named(env, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        check_env(env())


def test_a_batch_may_draw_its_random_numbers_differently():
    class Noisy(Clock):
        def advance(self, key, state, action):
            state, outcome = super().advance(key, state, action)
            return state, outcome._replace(reward=jax.random.uniform(key, (2,)))

        def advance_batch(self, key, states, actions):
            return super().advance_batch(jax.random.fold_in(key, 1), states, actions)

    check_env(Noisy(fixed_length=True))


def test_the_documented_examples_run():
    page = (Path(__file__).parents[2] / "docs/environments.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert any("check_env(" in example for example in examples)
    for example in examples:
        exec(example, {})
