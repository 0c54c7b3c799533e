"""Networks over sequences. All have one interface, so the algorithms need not tell them apart.

`torso(memory, x, first) -> memory, outputs`, with x [time, row, feature], first [time, row],
outputs [time, row, output] and memory a pytree of [row, ...]. Memory clears where `first` holds,
before that row is read.
"""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jmarl.envs.spec import Entities
from jmarl.kernels.gru import runs_step_by_step
from jmarl.networks.entities import EntityEncoder, TargetScores
from jmarl.networks.layers import Dense, DuelingHead, GridEncoder, Stack
from jmarl.networks.recurrent import GRULayer, MinGRULayer
from jmarl.settings import NetworkSettings


class Torso(nn.Module):
    s: NetworkSettings
    outputs: int
    output_gain: float = 1.0
    grid_shape: tuple[int, int, int] | None = None
    entities: Entities | None = None
    targets: int = 0  # how many of the last outputs score one entity each

    @nn.nowrap
    def initial_memory(self, rows: int, features: int) -> Any:
        return None

    @nn.nowrap
    def stack(self, layers: int, name: str) -> Stack:
        s = self.s
        return Stack(s.hidden_size, layers, s.activation, s.layer_norm, s.precision, name=name)

    @nn.nowrap
    def encode(self, x: Array) -> tuple[Array, Array | None]:
        """The features, and the embedded entities that actions can aim at, if there are any."""
        s, targets = self.s, None
        if self.grid_shape:
            x = GridEncoder(self.grid_shape, name="grid")(x)
        if self.entities:
            encoder = EntityEncoder(s.hidden_size, s.precision, name="entities")
            x, targets = encoder(*self.entities.observed(x))
        return self.stack(s.layers, "encoder")(x), targets if self.targets else None

    @nn.nowrap
    def head(self, x: Array, targets: Array | None = None) -> Array:
        # Always float32: it is cheap, and rounding would blur small gaps between actions.
        if getattr(self.s, "dueling", False):
            outputs = DuelingHead(self.outputs - self.targets, name="head")(x)
        else:
            outputs = Dense(self.outputs - self.targets, gain=self.output_gain, name="head")(x)
        if targets is None:
            return outputs
        scores = TargetScores(self.s.precision, self.output_gain, name="targets")(x, targets)
        return jnp.concatenate([outputs, scores], -1)


class MLP(Torso):
    @nn.compact
    def __call__(self, memory: None, x: Array, first: Array) -> tuple[None, Array]:
        return memory, self.head(*self.encode(x))


class GRU(Torso):
    layer: ClassVar[Any] = GRULayer

    @nn.nowrap
    def initial_memory(self, rows: int, features: int) -> Array:
        return jnp.zeros((rows, self.s.hidden_size))

    @nn.compact
    def __call__(self, memory: Array, x: Array, first: Array) -> tuple[Array, Array]:
        def read(torso: GRU, memory: Array, rows: tuple[Array, Array]) -> tuple[Array, Array]:
            x, targets = torso.encode(rows[0])
            hidden = self.layer(self.s.precision, name="cell")(memory, x, rows[1])
            x = torso.stack(self.s.head_layers, "decoder")(hidden)
            return hidden[-1], torso.head(x, targets)

        if len(x) == 1 or self.is_initializing() or not runs_step_by_step(self.s.hidden_size):
            return read(self, memory, (x, first))
        scan = nn.scan(
            read,
            variable_broadcast="params",
            split_rngs={"params": False},
            check_constancy_invariants=False,
        )
        memory, outputs = scan(self, memory, (x[:, None], first[:, None]))
        return memory, outputs[:, 0]


class MinGRU(GRU):
    layer: ClassVar[Any] = MinGRULayer


TORSOS: dict[str, type[Torso]] = {"mlp": MLP, "gru": GRU, "mingru": MinGRU}
