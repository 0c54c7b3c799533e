"""Parameters, targets and optimiser state, and the steps that move them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jmarl.updates.shapes import require_same, require_scalars

Params = Any
Metrics = dict[str, Array]
# One of optax's, or a function that makes one from the learning rate of the moment.
type Optimizer = optax.GradientTransformation | Callable[[Any], optax.GradientTransformation]
OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adam": optax.adam,
    "radam": optax.radam,
    "rmsprop": partial(optax.rmsprop, decay=0.99, eps_in_sqrt=False),
}


class Learner(NamedTuple):
    params: Params
    opt_state: optax.OptState
    target: Params = None
    extra: Any = None  # whatever else an algorithm carries from update to update


def make_optimizer(
    cfg: Any,
    progress: ArrayLike = 0.0,
    lr: ArrayLike | None = None,
    optimizer: Optimizer | None = None,
) -> optax.GradientTransformation:
    """`optimizer`, with `lr` (or `cfg.lr`) decayed to `progress`, 0 to 1, of the run.

    By default it is the one that `cfg.optimizer` names, after clipping to `cfg.max_grad_norm`.
    """
    rate = (cfg.lr if lr is None else lr) * (1 - cfg.lr_decay * jnp.asarray(progress))
    if optimizer is not None:
        return optimizer(rate) if callable(optimizer) else optimizer
    return clipped(OPTIMIZERS[cfg.optimizer](rate, eps=cfg.adam_eps), cfg.max_grad_norm)


def clipped(descent: optax.GradientTransformation, max_norm: Any) -> optax.GradientTransformation:
    """Over all parameters as one vector, which takes a few kernels instead of a few per array."""
    return optax.flatten(optax.chain(optax.clip_by_global_norm(max_norm), descent))


def gradient_step(
    learner: Learner,
    loss: Callable[[Params], tuple[Array, Any]],
    optimizer: optax.GradientTransformation,
) -> tuple[Learner, Array, Any]:
    """One step down `loss(params) -> (value, aux)`. Returns the learner, the value and aux.

    `optimizer` may be any of optax's, even one that searches along a line.
    """
    (value, aux), grads = jax.value_and_grad(loss, has_aux=True)(learner.params)
    known = {"value": value, "grad": grads, "value_fn": lambda params: loss(params)[0]}
    change, opt_state = optax.with_extra_args_support(optimizer).update(
        grads, learner.opt_state, learner.params, **known
    )
    params = optax.apply_updates(learner.params, change)
    return learner._replace(params=params, opt_state=opt_state), value, aux


def move_target(
    learner: Learner, tau: ArrayLike, count: ArrayLike = 0, period: ArrayLike = 1
) -> Learner:
    """Move the target by `tau` towards the parameters, if update `count` (from 0) ends a period."""
    require_scalars(tau=tau, count=count, period=period)
    jax.tree.map(lambda a, b: require_same(params=a, target=b), learner.params, learner.target)
    step = jnp.where((jnp.asarray(count) + 1) % period == 0, tau, 0.0)
    return learner._replace(target=optax.incremental_update(learner.params, learner.target, step))
