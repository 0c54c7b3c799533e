"""The experience that losses read."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.errors import require
from jmarl.updates.shapes import require_leading, require_shape

OMITTED: Any = object()  # None is a value that `jax.tree.map` may put in any field


class _Fields(NamedTuple):
    obs: Array  # [T + 1, batch, agent, feature]
    legal: Array  # bool [T + 1, batch, agent, action]
    alive: Array  # bool [T + 1, batch, agent]
    first: Array  # bool [T + 1, batch]; the row starts an episode
    action: Array  # [T, batch, agent], or [T, batch, agent, component or dimension]
    reward: Array  # [T, batch, column]; one column for a team, one per agent for opponents
    terminated: Array  # bool [T, batch]
    truncated: Array  # bool [T, batch]
    valid: Array  # bool [T, batch]
    state: Array | None = None  # [T + 1, batch, feature]; None: the observations side by side
    memory: Any = None  # [1, batch, agent, ...]; what the acting network carried into row 0
    log_prob: Array | None = None  # [T, batch, agent]; of the action, where the actor records it
    extras: Any = None  # a pytree of [T, batch, ...]: whatever else the policy gave as it acted


class Batch(_Fields):
    """Sequences of T steps, time first. A transition is a sequence with T = 1.

    Step t leads from row t to row t + 1. After a terminated step, row t + 1 starts the next
    episode. After a truncated one it holds the true final observation, which the target
    bootstraps from, and the step that leaves that row is not `valid`.

    Only `obs`, `action`, `reward` and `terminated` are needed. Left out, every action is legal,
    every agent alive, every step valid and none truncated, and episodes start after terminations.
    """

    __slots__ = ()

    def __new__(
        cls,
        obs: Any,
        legal: Any = None,
        alive: Any = OMITTED,
        first: Any = OMITTED,
        action: Any = OMITTED,
        reward: Any = OMITTED,
        terminated: Any = OMITTED,
        truncated: Any = OMITTED,
        valid: Any = OMITTED,
        *others: Any,
        **named: Any,
    ) -> "Batch":
        needed = action, reward, terminated
        require(all(x is not OMITTED for x in needed), "A Batch needs action, reward, terminated.")
        if any(x is OMITTED for x in (alive, first, truncated, valid)):
            require_shape("T, batch", (None, None), terminated=terminated)
            terminated = jnp.asarray(terminated, bool)
            never = jnp.zeros_like(terminated)
            alive = jnp.ones(obs.shape[:3], bool) if alive is OMITTED else alive
            first = jnp.concatenate([never[:1], terminated]) if first is OMITTED else first
            if valid is OMITTED:  # the step out of a final observation is no real one
                cut = never if truncated is OMITTED else jnp.asarray(truncated, bool)
                valid = ~jnp.concatenate([never[:1], cut[:-1]])
            truncated = never if truncated is OMITTED else truncated
        fields = obs, legal, alive, first, action, reward, terminated, truncated, valid
        return super().__new__(cls, *fields, *others, **named)

    def legal_for(self, width: int) -> Array:
        """`legal`, or else a mask that allows all of `width` actions."""
        return jnp.ones((*self.alive.shape, width), bool) if self.legal is None else self.legal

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
        require_shape("T, batch, column", (steps, size, {1, agents}), reward=self.reward)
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
