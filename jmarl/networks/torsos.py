"""Networks over sequences. All have one interface, so the algorithms need not tell them apart.

`torso(memory, x, first) -> memory, outputs`, with x [time, row, feature], first [time, row],
outputs [time, row, output] and memory a pytree of [row, ...]. Memory clears where `first` holds,
before that row is read.
"""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jmarl.envs.spec import Entities, EnvSpec
from jmarl.errors import require
from jmarl.kernels.gru import runs_step_by_step
from jmarl.networks.entities import EntityEncoder, TargetScores
from jmarl.networks.layers import Dense, DuelingHead, GridEncoder, Stack
from jmarl.networks.recurrent import GRULayer, MinGRULayer
from jmarl.settings import NetworkSettings
from jmarl.updates.batch import align
from jmarl.updates.shapes import require_shape


class Torso(nn.Module):
    cfg: NetworkSettings
    outputs: int
    output_gain: float = 1.0
    grid_shape: tuple[int, int, int] | None = None
    entities: Entities | None = None
    targets: int = 0  # how many of the last outputs score one entity each

    @classmethod
    def for_spec(cls, spec: EnvSpec, cfg: NetworkSettings, *fields: Any) -> "Torso":
        return cls(cfg, *fields)

    @nn.nowrap
    def initial_memory(self, rows: int, features: int) -> Any:
        return None

    @nn.nowrap
    def stack(self, layers: int, name: str) -> Stack:
        cfg = self.cfg
        return Stack(
            cfg.hidden_size, layers, cfg.activation, cfg.layer_norm, cfg.precision, name=name
        )

    @nn.nowrap
    def encode(self, x: Array) -> tuple[Array, Array | None]:
        """The features, and the embedded entities that actions can aim at, if there are any."""
        cfg, targets = self.cfg, None
        if self.grid_shape:
            x = GridEncoder(self.grid_shape, strided=cfg.encoder == "strided_cnn", name="grid")(x)
        if self.entities:
            encoder = EntityEncoder(cfg.hidden_size, cfg.precision, name="entities")
            x, targets = encoder(*self.entities.observed(x))
        return self.stack(cfg.layers, "encoder")(x), targets if self.targets else None

    @nn.nowrap
    def head(self, x: Array, targets: Array | None = None) -> Array:
        # Always float32: it is cheap, and rounding would blur small gaps between actions.
        if getattr(self.cfg, "dueling", False):
            outputs = DuelingHead(self.outputs - self.targets, name="head")(x)
        else:
            outputs = Dense(self.outputs - self.targets, gain=self.output_gain, name="head")(x)
        if targets is None:
            return outputs
        scores = TargetScores(self.cfg.precision, self.output_gain, name="targets")(x, targets)
        return jnp.concatenate([outputs, scores], -1)


class MLP(Torso):
    @nn.compact
    def __call__(self, memory: None, x: Array, first: Array) -> tuple[None, Array]:
        return memory, self.head(*self.encode(x))


class GRU(Torso):
    layer: ClassVar[Any] = GRULayer

    @nn.nowrap
    def initial_memory(self, rows: int, features: int) -> Array:
        return jnp.zeros((rows, self.cfg.hidden_size))

    @nn.compact
    def __call__(self, memory: Array, x: Array, first: Array) -> tuple[Array, Array]:
        def read(torso: GRU, memory: Array, rows: tuple[Array, Array]) -> tuple[Array, Array]:
            x, targets = torso.encode(rows[0])
            hidden = self.layer(self.cfg.precision, name="cell")(memory, x, rows[1])
            x = torso.stack(self.cfg.head_layers, "decoder")(hidden)
            return hidden[-1], torso.head(x, targets)

        if len(x) == 1 or self.is_initializing() or not runs_step_by_step(self.cfg.hidden_size):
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


class AnyModule(Torso):
    """Any Flax module, with the head after it. It reads one step: [batch, agent, feature].

    A module with Flax's `initialize_carry` is called as `carry, y = module(carry, x)`.
    """

    body: Any = None
    agents: int = 1  # so many neighbouring rows are one environment's

    @nn.nowrap
    def initial_memory(self, rows: int, features: int) -> Any:
        if not hasattr(self.body, "initialize_carry"):
            return None
        shape = rows // self.agents, self.agents, features
        carry = self.body.initialize_carry(jax.random.key(0), shape)
        leading = {x.shape[:2] for x in jax.tree.leaves(carry)}
        require(leading == {shape[:2]}, "A torso's carry must be arrays of [batch, agent, ...].")
        return jax.tree.map(lambda x: x.reshape(rows, *x.shape[2:]), carry)

    @nn.compact
    def __call__(self, memory: Any, x: Array, first: Array) -> tuple[Any, Array]:
        def by_agent(rows: Array) -> Array:
            return rows.reshape(-1, self.agents, *rows.shape[1:])

        def as_rows(y: Array, like: Array) -> Array:
            require_shape("batch, agent, feature", (*like.shape[:2], None), **{"torso's output": y})
            return y.reshape(-1, y.shape[-1])

        x = x.astype(jnp.float32)
        if memory is None:
            steps = by_agent(x.reshape(-1, x.shape[-1]))
            return None, self.head(as_rows(self.body(steps), steps).reshape(*x.shape[:2], -1))
        empty = self.initial_memory(*x.shape[1:])

        def step(body: Any, memory: Any, row: tuple[Array, Array]) -> tuple[Any, Array]:
            kept = jax.tree.map(lambda a, b: jnp.where(align(row[1], a), a, b), empty, memory)
            carry, y = body(jax.tree.map(by_agent, kept), by_agent(row[0]))
            memory = jax.tree.map(lambda new, old: new.reshape(old.shape), carry, memory)
            return memory, as_rows(y, by_agent(row[0]))

        scan = nn.scan(step, variable_broadcast="params", split_rngs={"params": False})
        memory, features = scan(self.body, memory, (x, first))
        return memory, self.head(features)
