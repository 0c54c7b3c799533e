"""StARformer (Shang et al., 2022): a transformer within each step feeds one across steps.

Each output depends on exactly the last `window` steps of its own episode, however the sequence
is cut into calls. The memory holds inputs rather than activations, so it never goes stale.
"""

import itertools
import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.history import HistorySpec
from jmarl.envs.spec import EnvSpec
from jmarl.errors import require
from jmarl.kernels.products import exact_einsum, storage
from jmarl.networks.layers import Dense, GridEncoder
from jmarl.networks.torsos import Torso
from jmarl.settings import NetworkSettings
from jmarl.updates.window import Window

POSITION_INIT = nn.initializers.normal(0.1)
RESIDUAL_GAIN = 0.3  # blocks start near the identity, which stands in for a warm-up


class Block(nn.Module):
    """A pre-norm transformer block that updates only the last `queries` tokens."""

    heads: int
    precision: str

    @nn.compact
    def __call__(self, tokens: Array, queries: int, mask: Array | None = None) -> Array:
        """tokens [..., token, width], mask [..., query, token] -> [..., query, width]."""
        width, precision = tokens.shape[-1], self.precision

        def project(x: Array, name: str) -> Array:  # -> [..., token, head, width / head]
            x = Dense(width, precision, use_bias=name == "query", name=name)(x)
            return x.reshape(*x.shape[:-1], self.heads, -1)

        normal = nn.LayerNorm()(tokens)
        query = project(normal[..., -queries:, :], "query") / math.sqrt(width // self.heads)
        scores = exact_einsum("...qhd,...khd->...hqk", query, project(normal, "key"))
        if mask is not None:
            scores = jnp.where(mask[..., None, :, :], scores, jnp.finfo(scores.dtype).min)
        read = exact_einsum("...hqk,...khd->...qhd", nn.softmax(scores), project(normal, "value"))
        x = tokens[..., -queries:, :]
        x += Dense(width, precision, RESIDUAL_GAIN, name="out")(read.reshape(x.shape))
        hidden = nn.gelu(Dense(4 * width, precision, name="up")(nn.LayerNorm()(x)))
        return x + Dense(width, precision, RESIDUAL_GAIN, name="down")(hidden)


class StARformer(Torso):
    """Reads observations laid out by `envs.history.History`, then any agent id."""

    obs_size: int = 0  # with the history, without the id
    action_width: int = 0

    @classmethod
    def for_spec(cls, spec: EnvSpec, cfg: NetworkSettings, *torso_fields: Any) -> "StARformer":
        require(
            isinstance(spec, HistorySpec),
            "algo.torso=starformer is for the Q-learners and PPO. Use another here, or in "
            "a baseline of your own start `build` with `env = with_history(env, cfg)`.",
        )
        require(cfg.window >= 2, f"algo.window must be at least 2, not {cfg.window}.")
        require(cfg.layers >= 1, "algo.torso=starformer needs algo.layers of at least 1.")
        for name, width in ("sequence_width", cfg.sequence_width), ("step_width", cfg.step_width):
            require(
                width % cfg.attention_heads == 0,
                f"algo.attention_heads={cfg.attention_heads} must divide algo.{name}={width}.",
            )
        return cls(cfg, *torso_fields, obs_size=spec.obs_size, action_width=spec.actions.width)  # type: ignore[misc]

    @nn.nowrap
    def initial_memory(self, rows: int, features: int) -> Window:
        shape = rows, self.cfg.window - 1
        inputs = jnp.zeros((*shape, self.obs_size), storage(self.cfg.precision))
        return Window(inputs, jnp.zeros(shape, bool))

    @nn.compact
    def __call__(self, memory: Window, x: Array, first: Array) -> tuple[Window, Array]:
        past = self.cfg.window - 1
        # Rounded as rollouts store them, so that learning sees exactly what acting saw.
        new = x[..., : self.obs_size].astype(storage(self.cfg.precision))
        inputs = jnp.concatenate([memory.inputs, new.swapaxes(0, 1)], 1)  # [row, step, feature]
        episode = jnp.concatenate([jnp.where(memory.valid, 0, -1), first.T.cumsum(1)], 1)
        state, summaries = self.read_steps(inputs.astype(jnp.float32), x[0, :, self.obs_size :])
        visible = _windows(episode, self.cfg.window) == episode[:, past:, None]
        outputs = self.head(self.read_windows(state, summaries, visible))
        memory = Window.padded(inputs[:, -past:], episode[:, -past:] == episode[:, -1:])
        return memory, outputs.swapaxes(0, 1)

    @nn.nowrap
    def read_steps(self, inputs: Array, agent_id: Array) -> tuple[Array, list[Array]]:
        """The step transformer, which runs once per step however many windows hold the step.

        inputs [row, step, feature] and agent_id [row, id] -> the state token and each layer's
        summary of the step's tokens, all [row, step, sequence width].
        """
        cfg, own = self.cfg, self.obs_size - self.action_width - 2
        obs, action, signal = inputs[..., :own], inputs[..., own:-1], inputs[..., -1:]

        def embed(x: Array, name: str) -> Array:
            return Dense(cfg.step_width, cfg.precision, name=name)(x)

        if self.grid_shape:
            pieces = patches(obs, self.grid_shape, cfg.state_tokens)
            obs = GridEncoder(self.grid_shape, name="grid")(obs)
        else:
            pieces = groups(obs, cfg.state_tokens)
        places = self.param("places", POSITION_INIT, (pieces.shape[-2], cfg.step_width))
        parts = [embed(action, "action")[..., None, :], embed(pieces, "pieces") + places]
        if cfg.conditioning != "none":
            # Returns can be in the hundreds, where tanh alone would be flat.
            signal = jnp.sign(signal) * jnp.log1p(jnp.abs(signal))
            parts.append(jnp.tanh(embed(signal, "reward"))[..., None, :])
        tokens, summaries = jnp.concatenate(parts, -2), []
        for layer in range(cfg.layers):
            block = Block(cfg.attention_heads, cfg.precision, name=f"step_{layer}")
            tokens = block(tokens, queries=tokens.shape[-2])
            flat = nn.LayerNorm()(tokens).reshape(*inputs.shape[:2], -1)
            summary = Dense(cfg.sequence_width, cfg.precision, name=f"summary_{layer}")(flat)
            summaries.append(nn.LayerNorm()(summary))
        obs = jnp.concatenate([obs, jnp.repeat(agent_id[:, None], obs.shape[1], 1)], -1)
        return Dense(cfg.sequence_width, cfg.precision, name="state")(obs), summaries

    @nn.nowrap
    def read_windows(self, state: Array, summaries: list[Array], visible: Array) -> Array:
        """The causal sequence transformer. visible [row, time, window] -> [row, time, width].

        Summaries are replaced at every layer, so they are only keys and values. They stand before
        all the state tokens, and the mask gives the order summary 1, state 1, summary 2, …
        """
        cfg = self.cfg
        times = self.param("times", POSITION_INIT, (cfg.window, cfg.sequence_width))
        mask = jnp.tile(visible[..., None, :] & np.tri(cfg.window, dtype=bool), 2)
        state = _windows(state, cfg.window) + times
        for layer, summary in enumerate(summaries):
            tokens = jnp.concatenate([_windows(summary, cfg.window) + times, state], -2)
            queries = 1 if layer == cfg.layers - 1 else cfg.window  # the head reads only the newest
            block = Block(cfg.attention_heads, cfg.precision, name=f"sequence_{layer}")
            state = block(tokens, queries, mask[..., -queries:, :])
        return nn.LayerNorm()(state[..., 0, :])


def groups(x: Array, most: int) -> Array:
    """[..., feature] -> [..., group, size]: runs of neighbouring features, no more than `most`."""
    size = math.ceil(x.shape[-1] / most)
    return _pad_to_multiple(x, size, axis=-1).reshape(*x.shape[:-1], -1, size)


def patches(x: Array, grid_shape: tuple[int, int, int], most: int) -> Array:
    """[..., feature] -> [..., patch, size]: the smallest squares of which `most` cover the grid."""
    height, width, channels = grid_shape
    side = next(
        side
        for side in itertools.count(1)
        if math.ceil(height / side) * math.ceil(width / side) <= most
    )
    grid = x[..., : math.prod(grid_shape)].reshape(-1, *grid_shape)
    grid = _pad_to_multiple(_pad_to_multiple(grid, side, axis=1), side, axis=2)
    grid = grid.reshape(len(grid), grid.shape[1] // side, side, -1, side * channels)
    return grid.swapaxes(2, 3).reshape(*x.shape[:-1], -1, side * side * channels)


def _pad_to_multiple(x: Array, size: int, axis: int) -> Array:
    padding = [(0, 0)] * x.ndim
    padding[axis] = 0, -x.shape[axis] % size
    return jnp.pad(x, padding)


def _windows(x: Array, size: int) -> Array:
    """[row, step, ...] -> [row, step - size + 1, size, ...]"""
    # Slices, because the gradient of a gather would be a slow scatter.
    count = x.shape[1] - size + 1
    return jnp.stack([x[:, start : start + count] for start in range(size)], 2)
