"""Keeping the `Moments` in a learner's parameters up with what is played.

They lie among the parameters so that whatever saves, exports or copies a network takes them along.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.loops.trainer import acting_params
from jmarl.networks.agents import OBS_MOMENTS, RETURN_MOMENTS, STATE_MOMENTS
from jmarl.settings import OnlineSettings
from jmarl.updates.batch import Batch
from jmarl.updates.learner import Learner
from jmarl.updates.moments import Moments
from jmarl.updates.returns import lambda_returns


class Tracking:
    """The moments of `learner` once they have taken in a rollout."""

    def __init__(self, cfg: OnlineSettings, learner: Any, rollout: Batch) -> None:
        self.active, self.before, self.unit = cfg.normalise, learner, None
        if not self.active:
            return
        reward, ends = rollout.reward / cfg.reward_scale, (rollout.terminated, rollout.truncated)
        returns = lambda_returns(reward, jnp.zeros_like(reward), *ends, cfg.gamma, 1.0)
        self.rows = {
            OBS_MOMENTS: rollout.obs,
            STATE_MOMENTS: rollout.global_state,
            RETURN_MOMENTS: returns[..., None],
        }
        for path, moments in jax.tree.leaves_with_path(acting_params(learner), _is_moments):
            if _is_moments(moments) and path[-1].key == RETURN_MOMENTS:
                self.unit = self._updated(path, moments).largest

    def scaled(self, batch: Batch) -> Batch:
        """With rewards in units of the largest return that has been seen within a rollout."""
        return batch if self.unit is None else batch._replace(reward=batch.reward / self.unit)

    def kept(self, learner: Any) -> Any:
        """`learner` after its updates. PPO's ratio needs the moments that acted until then."""

        def renewed(old: Any, new: Any) -> Any:
            def one(path: Any, old: Any, new: Any) -> Any:
                return self._updated(path, old) if _is_moments(old) else new

            return jax.tree.map_with_path(one, old, new, is_leaf=_is_moments)

        def both(old: Any, new: Any) -> Any:
            if not isinstance(old, Learner):
                return new
            params, target = renewed(old.params, new.params), renewed(old.target, new.target)
            return new._replace(params=params, target=target)

        if not self.active:
            return learner
        return jax.tree.map(both, self.before, learner, is_leaf=lambda x: isinstance(x, Learner))

    def _updated(self, path: Any, moments: Moments) -> Moments:
        rows: Array = self.rows[path[-1].key]
        return moments.updated(rows[..., : moments.mean.shape[-1]])


def _is_moments(x: Any) -> bool:
    return isinstance(x, Moments)
