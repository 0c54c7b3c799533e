"""A GRU's recurrence, with one product and one elementwise kernel per step in each direction."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jmarl.kernels.backend import has_idle_cores, on_cpu, stored_on_cpu
from jmarl.kernels.products import contract, matmul
from jmarl.kernels.scans import unrolled_scan

WIDEST_IN_CACHE = 128


def runs_step_by_step(size: int) -> bool:
    """Whether the layers around a recurrence should run inside its loop too.

    On a CPU whose cores are all busy, one narrow step stays in cache, and that is 1.6 times as
    quick. Large products over all steps are what can use an idle core, or an accelerator.
    """
    return on_cpu() and size <= WIDEST_IN_CACHE and not has_idle_cores()


def sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5  # fuses with its neighbours; exp and divide do not


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def gru_recurrence(
    from_input: Array, kernel: Array, hidden: Array, first: Array, precision: str
) -> Array:
    """Hidden states [time, row, size], from the inputs' projections [time, row, 3 × size].

    `kernel` is [size, 3 × size]. `hidden` [row, size] clears where `first` [time, row] holds.
    """
    return _forward(from_input, kernel, hidden, first, precision)[0]


def _forward(
    from_input: Array, kernel: Array, start: Array, first: Array, precision: str
) -> tuple[Array, Any]:
    def step(hidden: Array, now: tuple[Array, Array]) -> tuple[Array, Any]:
        from_input, kept = stored_on_cpu(now)  # fused with the gates, a slice is not vectorised
        gates = _gates(from_input, contract(hidden, kernel, 1, 0, precision), kept)
        _, keep, new, _ = gates
        hidden = new + keep * (kept * hidden - new)
        return hidden, (hidden, gates if on_cpu() else None)

    kept = 1 - first[..., None].astype(jnp.float32)
    states, gates = unrolled_scan(step, start, (from_input, kept))[1]
    return states, (gates, None if gates else from_input, kernel, start, kept, states)


def _backward(precision: str, saved: Any, grad: Array) -> tuple[Array, Array, Array, None]:
    gates, from_input, kernel, start, kept, states = saved
    before = kept * jnp.concatenate([start[None], states[:-1]])
    # An accelerator finds all steps' gates again, and later their gradients, in a few launches.
    gates = gates or _gates(from_input, contract(before, kernel, 2, 0, precision), kept)
    transposed = stored_on_cpu(kernel.T)

    def step(later: Array, now: Any) -> tuple[Array, Any]:
        own, gates, before, kept = now
        grad = own + later
        projections = _through_gates(grad, gates, before)
        earlier = grad * gates[1] + contract(projections[1], transposed, 1, 0, precision)
        return kept * earlier, projections if on_cpu() else grad

    steps = grad, gates, before, kept
    d_start, found = unrolled_scan(step, jnp.zeros_like(start), steps, reverse=True)
    d_input, d_hidden = found if on_cpu() else _through_gates(found, gates, before)
    (d_kernel,) = jax.vjp(lambda kernel: matmul(before, kernel, precision), kernel)[1](d_hidden)
    return d_input, d_kernel, d_start, None


gru_recurrence.defvjp(_forward, _backward)


def _gates(from_input: Array, from_hidden: Array, kept: Array) -> tuple[Array, ...]:
    input_reset, input_keep, input_new = jnp.split(from_input, 3, -1)
    hidden_reset, hidden_keep, hidden_new = (kept * x for x in jnp.split(from_hidden, 3, -1))
    reset, keep = sigmoid(input_reset + hidden_reset), sigmoid(input_keep + hidden_keep)
    return reset, keep, jnp.tanh(input_new + reset * hidden_new), hidden_new


def _through_gates(grad: Array, gates: tuple[Array, ...], before: Array) -> tuple[Array, Array]:
    """From the gradient of a new hidden state to those of both projections."""
    reset, keep, new, hidden_new = gates
    d_new = grad * (1 - keep) * (1 - new * new)
    d_keep = grad * (before - new) * keep * (1 - keep)
    d_reset = d_new * hidden_new * reset * (1 - reset)
    d_input = jnp.concatenate([d_reset, d_keep, d_new], -1)
    return d_input, jnp.concatenate([d_reset, d_keep, d_new * reset], -1)
