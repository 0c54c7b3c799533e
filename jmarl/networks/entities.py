"""Networks over sets of entities. Their parameters fit any number of them, in any order.

Sets are [..., entity, feature], and an entity that is all zeros is absent.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jmarl.networks.layers import RELU_GAIN, Dense

KEY_SIZE = 8


def present(entities: Array) -> Array:
    return (entities != 0).any(-1)


def attend(queries: Array, keys: Array, values: Array, mask: Array) -> Array:
    """queries [..., query, key], keys and values [..., entity, ·], mask [..., entity].

    A query may also attend to nothing, which is all it can do if no entity is present.
    """
    scores = (queries[..., None, :] * keys[..., None, :, :]).sum(-1) / math.sqrt(keys.shape[-1])
    scores = jnp.where(mask[..., None, :], scores, -1e9)
    weights = nn.softmax(jnp.pad(scores, [(0, 0)] * (scores.ndim - 1) + [(0, 1)]))[..., :-1]
    return (weights[..., None] * values[..., None, :, :]).sum(-2)


class EntityEncoder(nn.Module):
    """An agent's own features attend to its allies and, separately, to the other entities."""

    size: int
    precision: str

    @nn.compact
    def __call__(self, own: Array, allies: Array, others: Array) -> tuple[Array, Array]:
        """Returns the summary [..., 3 × size] and the others' embeddings [..., entity, size]."""
        parts = [nn.relu(Dense(self.size, self.precision, RELU_GAIN, name="own")(own))]
        for name, entities in ("allies", allies), ("others", others):
            embedded = nn.relu(Dense(self.size, self.precision, RELU_GAIN, name=name)(entities))
            query = Dense(KEY_SIZE, self.precision, name=f"{name}_query")(parts[0])
            keys = Dense(KEY_SIZE, self.precision, name=f"{name}_key")(embedded)
            parts.append(attend(query[..., None, :], keys, embedded, present(entities))[..., 0, :])
        return jnp.concatenate(parts, -1), embedded


class TargetScores(nn.Module):
    """hidden [..., size] and embedded targets [..., entity, size] -> a score for each."""

    precision: str
    gain: float

    @nn.compact
    def __call__(self, hidden: Array, targets: Array) -> Array:
        size = targets.shape[-1]
        x = Dense(size, self.precision)(hidden)[..., None, :]
        x = nn.relu(x + Dense(size, self.precision, use_bias=False)(targets))
        return Dense(1, gain=self.gain)(x)[..., 0]


class TeamPool(nn.Module):
    """Self-attention over a state's entities, and their mean."""

    size: int
    precision: str

    @nn.compact
    def __call__(self, agents: Array, others: Array) -> tuple[Array, Array]:
        """Returns the mean [..., size] and the agents' embeddings [..., agent, size]."""

        def dense(size: int, name: str, x: Array) -> Array:
            return Dense(size, self.precision, name=name)(x)

        embedded = [dense(self.size, "agents", agents), dense(self.size, "others", others)]
        x = nn.relu(jnp.concatenate(embedded, -2))
        mask = jnp.concatenate([present(agents), present(others)], -1)
        read = attend(dense(KEY_SIZE, "query", x), dense(KEY_SIZE, "key", x), x, mask)
        x = nn.relu(dense(self.size, "out", jnp.concatenate([x, read], -1)))
        x = jnp.where(mask[..., None], x, 0)
        mean = x.sum(-2) / jnp.maximum(mask.sum(-1, keepdims=True), 1)
        return mean, x[..., : agents.shape[-2], :]
