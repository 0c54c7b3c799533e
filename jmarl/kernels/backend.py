"""Which backend the code that is being traced will run on.

Forms are chosen while tracing. `jax.lax.platform_dependent` would trace and differentiate all of
them, and keep each one's residuals.
"""

from contextlib import AbstractContextManager
from typing import Any

import jax

_target = jax.make_user_context(None)  # a part of every `jit` cache's key


def tracing_for(platform: str) -> AbstractContextManager[Any]:
    """Inside, choose the forms for "cpu", "gpu" or "tpu", whatever this machine has."""
    return _target(platform)


def platform() -> str:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return _target.value or getattr(device, "platform", device) or jax.default_backend()


def on_cpu() -> bool:
    return platform() == "cpu"


def stored_on_cpu(tree: Any) -> Any:
    """Make a CPU compute `tree` once, instead of again inside each kernel that reads it.

    An accelerator would sooner repeat the arithmetic than launch one more kernel.
    """
    return jax.lax.optimization_barrier(tree) if on_cpu() else tree
