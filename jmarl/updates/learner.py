"""Parameters, targets and optimiser state, and the steps that move them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jmarl.settings import OnlineSettings

Params = Any
Metrics = dict[str, Array]


class Learner(NamedTuple):
    params: Params
    opt_state: optax.OptState
    target: Params = None
    extra: Any = None  # whatever else an algorithm carries from update to update


def make_optimizer(s: OnlineSettings, progress: ArrayLike = 0.0) -> optax.GradientTransformation:
    """Clipped Adam or RAdam, at the learning rate for `progress` (0 to 1) through the run."""
    adam = optax.adam if s.optimizer == "adam" else optax.radam
    lr = s.lr * (1 - s.lr_decay * jnp.asarray(progress))
    return optax.chain(optax.clip_by_global_norm(s.max_grad_norm), adam(lr, eps=s.adam_eps))


def gradient_step(
    learner: Learner,
    loss: Callable[[Params], tuple[Array, Any]],
    optimizer: optax.GradientTransformation,
) -> tuple[Learner, Array, Any]:
    """One step down `loss(params) -> (value, aux)`. Returns the learner, the value and aux."""
    (value, aux), grads = jax.value_and_grad(loss, has_aux=True)(learner.params)
    change, opt_state = optimizer.update(grads, learner.opt_state, learner.params)
    params = optax.apply_updates(learner.params, change)
    return learner._replace(params=params, opt_state=opt_state), value, aux


def move_target(
    learner: Learner, tau: ArrayLike, count: ArrayLike = 0, period: ArrayLike = 1
) -> Learner:
    """Move the target by `tau` towards the parameters, if update `count` (from 0) ends a period."""
    step = jnp.where((jnp.asarray(count) + 1) % period == 0, tau, 0.0)
    return learner._replace(target=optax.incremental_update(learner.params, learner.target, step))
