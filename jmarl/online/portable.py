"""A policy in `jax.export`'s format, which runs without jmarl."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jmarl.kernels.backend import tracing_for
from jmarl.online.policy import TrainedPolicy

FORMAT = 1
PLATFORMS = ("cpu", "cuda", "tpu")


def write_policy(policy: TrainedPolicy, folder: Path) -> None:
    """The parameters are constants of the programs, and the carry is a list of arrays."""
    act, start = policy.as_function()
    spec, (leaves, structure) = policy.spec, jax.tree.flatten(start)

    def flat_act(carry: Any, *seen: Any) -> Any:
        carry, action = act(jax.tree.unflatten(structure, carry), *seen)
        return jax.tree.leaves(carry), action

    inputs = {
        "obs": jnp.zeros((spec.num_agents, spec.obs_size)),
        "legal": jnp.zeros((spec.num_agents, spec.actions.width), bool),
    } | ({"reward": jnp.zeros(spec.num_agents)} if policy.acting.needs_reward else {})
    one, batch = (leaves, *inputs.values()), jax.export.symbolic_shape("batch")
    many = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*batch, *x.shape), x.dtype), one)
    programs: dict[str, Any] = {
        "start": (lambda: leaves, ()),
        "act": (flat_act, one),
        "act_batch": (jax.vmap(flat_act), many),
    }
    with tracing_for("cpu"):  # its forms round by hand, so they mean the same on every platform
        for name, (function, arguments) in programs.items():
            exported = jax.export.export(jax.jit(function), platforms=PLATFORMS)(*arguments)
            (folder / f"{name}.bin").write_bytes(exported.serialize())
    shapes = {name: x.shape for name, x in inputs.items()}
    about = {"format": FORMAT, "agents": spec.agents, "inputs": shapes}
    (folder / "policy.json").write_text(json.dumps(about) + "\n")
