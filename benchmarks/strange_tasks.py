"""Small games in units and on time scales that no default was tuned for."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs import Discrete, Env, EnvSpec, Observation, Outcome

NO, BOTH = jnp.bool(False), jnp.ones(2, bool)


class Savings(Env):
    """Each agent first takes `pay`, or invests for `gain` times that at the episode's end."""

    def __init__(self, length: int, gain: float = 3.0, pay: float = 1.0) -> None:
        self.spec = EnvSpec(("a", "b"), 3, Discrete((2, 2)), max_steps=length)
        self.gain, self.pay, self.worst, self.best = gain, pay, 2 * pay, 2 * gain * pay

    def initial(self, key: Array) -> Any:
        return jnp.zeros(2), jnp.int32(0)

    def advance(self, key: Array, state: Any, action: Array) -> tuple[Any, Outcome]:
        starts, ends = state[1] == 0, state[1] + 1 == self.spec.max_steps
        invested = jnp.where(starts, action, state[0])
        reward = self.pay * (starts * (1 - invested) + ends * self.gain * invested)
        return (invested, state[1] + 1), Outcome(reward, ends, NO, NO)

    def observe(self, state: Any) -> Observation:
        step = jnp.full(2, state[1], float)
        return Observation(jnp.stack([state[0], step, step == 0], 1), jnp.ones((2, 2), bool), BOTH)


class Thermostat(Env):
    """Each agent is paid for heating below its target, and cooling above. Its dial may be reversed.

    Ten levels are read as `offset` + `unit` × level.
    """

    def __init__(self, unit: float, offset: float = 0.0, pay: float = 1.0) -> None:
        self.spec = EnvSpec(("a", "b"), 3, Discrete((3, 3)), max_steps=10, fixed_length=True)
        self.unit, self.offset, self.pay = unit, offset, pay
        self.worst, self.best = 20 * pay / 3, 20 * pay

    def initial(self, key: Array) -> Any:
        return *jax.random.randint(key, (2, 2), 0, 10), jnp.ones(2, jnp.int32), jnp.int32(0)

    def advance(self, key: Array, state: Any, action: Array) -> tuple[Any, Outcome]:
        level, target, dial, step = state
        change = dial * (action - 1)
        reward = self.pay * jnp.float32(change == jnp.sign(target - level))
        dial = 2 * jax.random.randint(key, (2,), 0, 2) - 1
        state = jnp.clip(level + change, 0, 9), target, dial, step + 1
        return state, Outcome(reward, NO, step + 1 == self.spec.max_steps, NO)

    def observe(self, state: Any) -> Observation:
        readings = [self.offset + self.unit * x for x in state[:2]]
        return Observation(jnp.stack([*readings, state[2]], 1), jnp.ones((2, 3), bool), BOTH)


class Camera(Env):
    """Each agent names the quarter of a noisy picture, of values up to 255, that has a red spot."""

    worst, best = 0.5, 2.0

    def __init__(self, side: int) -> None:
        shape = side, side, 3
        self.spec = EnvSpec(
            ("a", "b"), 3 * side**2, Discrete((4, 4)), 1, fixed_length=True, grid_shape=shape
        )

    def initial(self, key: Array) -> Any:
        assert self.spec.grid_shape
        spot_key, noise_key = jax.random.split(key)
        side = self.spec.grid_shape[0]
        corner = 4 * jax.random.randint(spot_key, (2, 2), 0, side // 4)
        inside = jnp.arange(side) // 4 * 4 == corner[..., None]
        spot = inside[:, 0, :, None] & inside[:, 1, None]
        noise = jax.random.uniform(noise_key, (2, side, side, 1), maxval=100)
        picture = noise + spot[..., None] * jnp.array([155, 0, 0])
        return picture, (corner >= side // 2) @ jnp.array([2, 1])

    def advance(self, key: Array, state: Any, action: Array) -> tuple[Any, Outcome]:
        return state, Outcome(jnp.float32(action == state[1]), ~NO, NO, NO)

    def observe(self, state: Any) -> Observation:
        return Observation(state[0].reshape(2, -1), jnp.ones((2, 4), bool), BOTH)
