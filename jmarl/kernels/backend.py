"""Which backend the code that is being traced will run on.

Forms are chosen while tracing. `jax.lax.platform_dependent` would trace and differentiate all of
them, and keep each one's residuals.
"""

from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

import jax

_target = jax.make_user_context((None, False))  # a part of every `jit` cache's key


def tracing_for(platform: str, idle_cores: bool = False) -> AbstractContextManager[Any]:
    """Inside, choose the forms for "cpu", "gpu" or "tpu", whatever this machine has.

    `idle_cores` says that a CPU has cores to spare for each seed.
    """
    return _target((platform, idle_cores))


def platform() -> str:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return _target.value[0] or getattr(device, "platform", device) or jax.default_backend()


def known_platform() -> str | None:
    """`platform()`, or None if only starting JAX's backends would tell."""
    chosen = jax.config.jax_platforms  # type: ignore[attr-defined]
    only_cpu = chosen == "cpu" or not (chosen or any(map(find_spec, ("jax_plugins", "libtpu"))))
    return _target.value[0] or ("cpu" if only_cpu else None)


def has_idle_cores() -> bool:
    return _target.value[1]


def on_cpu() -> bool:
    return platform() == "cpu"


def stored_on_cpu(tree: Any) -> Any:
    """Make a CPU compute `tree` once, instead of again inside each kernel that reads it.

    An accelerator would sooner repeat the arithmetic than launch one more kernel.
    """
    return jax.lax.optimization_barrier(tree) if on_cpu() else tree
