"""The experience that losses read."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.updates.shapes import require_leading, require_shape


class Batch(NamedTuple):
    """Sequences of T steps, time first. A transition is a sequence with T = 1.

    Step t leads from row t to row t + 1. After a terminated step, row t + 1 starts the next
    episode. After a truncated one it holds the true final observation, which the target
    bootstraps from, and the step that leaves that row is not `valid`.
    """

    obs: Array  # [T + 1, batch, agent, feature]
    legal: Array  # bool [T + 1, batch, agent, action]
    alive: Array  # bool [T + 1, batch, agent]
    first: Array  # bool [T + 1, batch]; the row starts an episode
    action: Array  # [T, batch, agent], or [T, batch, agent, component or dimension]
    reward: Array  # [T, batch, learner]; one column for a team, one per agent for opponents
    terminated: Array  # bool [T, batch]
    truncated: Array  # bool [T, batch]
    valid: Array  # bool [T, batch]
    state: Array | None = None  # [T + 1, batch, feature]; None: the observations side by side
    memory: Any = None  # [1, batch, agent, ...]; what the acting network carried into row 0
    log_prob: Array | None = None  # [T, batch, agent]; of the action, where the actor records it

    @property
    def global_state(self) -> Array:
        """[T + 1, batch, feature]"""
        return self.obs.reshape(*self.first.shape, -1) if self.state is None else self.state

    @property
    def acting(self) -> Array:
        """bool [T, batch, agent]: real steps of living agents."""
        self.check()
        return self.valid[..., None] & self.alive[: len(self.valid)]

    def check(self) -> tuple[int, int, int]:
        """Refuse fields that disagree in shape. Returns T, the batch's size and the agents."""
        require_shape("T, batch, agent, ...", (None, None, None, ...), action=self.action)
        steps, size, agents = self.action.shape[:3]
        flags = {"terminated": self.terminated, "truncated": self.truncated, "valid": self.valid}
        require_shape("T, batch", (steps, size), **flags)
        require_shape("T, batch, learner", (steps, size, {1, agents}), reward=self.reward)
        require_shape("T, batch, agent", (steps, size, agents), log_prob=self.log_prob)
        require_shape("T + 1, batch", ({steps, steps + 1}, size), first=self.first)
        rows = self.first.shape
        require_shape("T + 1, batch, agent", (*rows, agents), alive=self.alive)
        require_shape("T + 1, batch, agent, action", (*rows, agents, None), legal=self.legal)
        require_shape("T + 1, batch, agent, feature", (*rows, agents, ...), obs=self.obs)
        require_shape("T + 1, batch, feature", (*rows, None), state=self.state)
        return steps, size, agents

    def without_last_row(self) -> "Batch":
        """Only the rows in which an action was taken."""
        return jax.tree.map(lambda x: x[: len(self.valid)], self)


def masked_mean(values: Array, mask: Array) -> Array:
    """The mean of `values` where `mask` holds, and 0 if it holds nowhere.

    `mask` covers the leading axes of `values`.
    """
    require_leading(values, mask=mask)
    mask = jnp.broadcast_to(align(mask, values), values.shape)
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(dtype=values.dtype), 1)


def align(leading: Array, like: Array) -> Array:
    """Append axes to `leading` so that it broadcasts against `like` from the left."""
    return leading.reshape(leading.shape + (1,) * (like.ndim - leading.ndim))


def split_sequences(batch: Batch, length: int) -> Batch:
    """Cut each sequence into pieces of `length` steps, side by side on the batch axis.

    `batch.memory` must hold one entry per piece.
    """
    steps = len(batch.valid)
    pieces = steps // length

    def cut(x: Array) -> Array:  # [steps, batch, ...] or [steps + 1, batch, ...]
        rows = x[:steps].reshape(pieces, length, *x.shape[1:]).swapaxes(0, 1)
        if len(x) > steps:
            rows = jnp.concatenate([rows, x[None, length::length]])
        return rows.reshape(len(rows), -1, *x.shape[2:])

    memory = jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), batch.memory)
    return jax.tree.map(cut, batch._replace(memory=None))._replace(memory=memory)
