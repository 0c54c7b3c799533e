"""Returns that an episode went on to earn, for supervised learning only.

They contain the future. A Q-function or a critic that reads them can copy its target and ignore
the actions, so no training loop here calls this.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jmarl.replay.windows import Streams, WindowRing
from jmarl.updates.batch import align
from jmarl.updates.returns import lambda_returns


def hindsight_returns(reward: Array, ended: Array, gamma: ArrayLike = 1.0) -> tuple[Array, Array]:
    """reward [time, env, ...] and ended [time, env] -> returns like `reward`, known [time, env].

    A step is known if its episode ends within the sequence; the returns of the others are NaN.
    """
    returns = lambda_returns(reward, jnp.zeros_like(reward), ended, ended, gamma, 1.0)
    known = ended[::-1].cumsum(0)[::-1] > 0
    return jnp.where(align(known, returns), returns, jnp.nan), known


def backfill(
    ring: WindowRing, storage: Streams, gamma: ArrayLike = 1.0, reward_scale: ArrayLike = 1.0
) -> Streams:
    """A copy of `storage` in which each step's reward signal is its return in hindsight.

    The signal is the last feature of an observation; see `envs.history`. Steps of unfinished
    episodes keep the signal that they were played with and are no longer `valid`. Returns are
    divided by the `reward_scale` that the stored rewards carry.
    """
    stored, blocks, oldest = storage.rollouts, ring.rollouts.blocks, storage.newest + 1

    def in_order(x: Array) -> Array:  # [rollout × env, step, ...] -> [time, env, ...]
        x = jnp.roll(x.reshape(blocks, ring.envs, *x.shape[1:]), -oldest, 0).swapaxes(1, 2)
        return x.reshape(-1, *x.shape[2:])

    def as_stored(x: Array) -> Array:
        x = jnp.roll(x.reshape(blocks, ring.steps, *x.shape[1:]), oldest, 0).swapaxes(1, 2)
        return x.reshape(-1, *x.shape[2:])

    reward, ended = stored.reward / reward_scale, stored.terminated | stored.truncated
    found = hindsight_returns(in_order(reward), in_order(ended), gamma)
    returns, known = jax.tree.map(as_stored, found)
    valid = stored.valid & known
    signal = jnp.where(
        valid[..., None], returns.astype(stored.obs.dtype), stored.obs[:, :-1, :, -1]
    )
    obs = stored.obs.at[:, :-1, :, -1].set(signal)
    return storage._replace(rollouts=stored._replace(obs=obs, valid=valid))
