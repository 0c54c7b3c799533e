"""Observations as one table look-up, however many pieces they have.

Every particle feature is an entry of the state, or a difference of two. A task builds its
observation once from `Signal`s, which record those entries rather than compute with them.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.kernels.backend import on_cpu
from jmarl.kernels.products import exact_matmul

ZERO = 0  # the table's first row
MOST_MULTIPLIED = 64  # rows; up to here a product with ±1, which is exact, beats a CPU's gather


@dataclass(frozen=True)
class Signal:
    """An array of features, each `table[plus] - table[minus]`."""

    plus: np.ndarray
    minus: np.ndarray

    @staticmethod
    def zeros(size: int) -> "Signal":
        return Signal(np.full(size, ZERO), np.full(size, ZERO))

    def __getitem__(self, index: Any) -> "Signal":
        return Signal(self.plus[index], self.minus[index])

    def without(self, index: int) -> "Signal":
        return self[np.arange(len(self.plus)) != index]

    def relative_to(self, origin: "Signal") -> "Signal":
        return Signal(self.plus, np.broadcast_to(origin.plus, self.plus.shape))


class Readout:
    """Maps state fields [..., env] to zero-padded observations [env, agent, feature]."""

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        num_agents: int,
        features: Callable[[int, dict[str, Signal]], list[Signal]],
    ) -> None:
        self.fields = list(shapes)
        num_rows = 1
        signals = {}
        for name, shape in shapes.items():
            rows = num_rows + np.arange(math.prod(shape)).reshape(shape)
            signals[name] = Signal(rows, np.full(shape, ZERO))
            num_rows += rows.size
        pieces = [features(agent, signals) for agent in range(num_agents)]
        self.size = max(sum(piece.plus.size for piece in agent) for agent in pieces)
        self.plus = self._padded([[piece.plus for piece in agent] for agent in pieces])
        self.minus = self._padded([[piece.minus for piece in agent] for agent in pieces])

    def _padded(self, pieces: list[list[np.ndarray]]) -> np.ndarray:
        """[agent * feature]."""
        joined = [np.concatenate(agent, axis=None) for agent in pieces]
        return np.concatenate([np.pad(rows, (0, self.size - len(rows))) for rows in joined])

    def __call__(self, state: Mapping[str, Array]) -> Array:
        num_envs = state[self.fields[0]].shape[-1]
        rows = [state[name].reshape(-1, num_envs) for name in self.fields]
        table = jnp.concatenate([jnp.zeros((1, num_envs), jnp.float32), *rows]).T
        if on_cpu() and table.shape[1] <= MOST_MULTIPLIED:
            unit = np.eye(table.shape[1], dtype=np.float32)
            obs = exact_matmul(table, unit[:, self.plus] - unit[:, self.minus])
        else:
            obs = table[:, self.plus] - table[:, self.minus]
        return obs.reshape(num_envs, -1, self.size)
