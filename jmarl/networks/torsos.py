"""Networks over sequences. All have one interface, so the algorithms need not tell them apart.

`torso(memory, x, first) -> memory, outputs`, with x [time, row, feature], first [time, row],
outputs [time, row, output] and memory a pytree of [row, ...]. Memory clears where `first` holds,
before that row is read.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jmarl.networks.gru import GRUCell
from jmarl.networks.layers import Dense, DuelingHead, GridEncoder, Stack
from jmarl.settings import NetworkSettings


class Torso(nn.Module):
    s: NetworkSettings
    outputs: int
    output_gain: float = 1.0
    grid_shape: tuple[int, int, int] | None = None

    @nn.nowrap
    def initial_memory(self, rows: int, features: int) -> Any:
        return None

    @nn.nowrap
    def stack(self, layers: int, name: str) -> Stack:
        s = self.s
        return Stack(s.hidden_size, layers, s.activation, s.layer_norm, s.precision, name=name)

    @nn.nowrap
    def encode(self, x: Array) -> Array:
        if self.grid_shape:
            x = GridEncoder(self.grid_shape, name="grid")(x)
        return self.stack(self.s.layers, "encoder")(x)

    @nn.nowrap
    def head(self, x: Array) -> Array:
        # Always float32: it is cheap, and rounding would blur small gaps between actions.
        if getattr(self.s, "dueling", False):
            return DuelingHead(self.outputs, name="head")(x)
        return Dense(self.outputs, gain=self.output_gain, name="head")(x)


class MLP(Torso):
    @nn.compact
    def __call__(self, memory: None, x: Array, first: Array) -> tuple[None, Array]:
        return memory, self.head(self.encode(x))


class GRU(Torso):
    @nn.nowrap
    def initial_memory(self, rows: int, features: int) -> Array:
        return jnp.zeros((rows, self.s.hidden_size))

    @nn.compact
    def __call__(self, memory: Array, x: Array, first: Array) -> tuple[Array, Array]:
        # The dense layers run inside the scan too: one step's activations stay in cache, which
        # beats one large product over all steps.
        def step(torso: GRU, hidden: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            x, first = row
            hidden = jnp.where(first[:, None], 0, hidden)
            hidden = GRUCell(self.s.precision, name="cell")(hidden, torso.encode(x))
            return hidden, torso.head(torso.stack(self.s.head_layers, "decoder")(hidden))

        scan = nn.scan(
            step,
            variable_broadcast="params",
            split_rngs={"params": False},
            check_constancy_invariants=self.is_initializing(),
        )
        return scan(self, memory, (x, first))


TORSOS: dict[str, type[Torso]] = {"mlp": MLP, "gru": GRU}
