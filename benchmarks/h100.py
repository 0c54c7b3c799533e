"""Compile for an H100 on any Linux machine, and count what the program would launch.

It needs `pip install "jax[cuda13]"`, and must be imported before JAX starts.
XLA runs its whole GPU pipeline without autotuning. Nothing executes: these are counts, not times.
"""

import dataclasses
import importlib.util
import mmap
import os
import re
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_compilation_cache", False)  # it cannot load these programs
jax.config.update("jax_num_cpu_devices", 1)
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_autotune_level=0"

CARD = b'device_description_str: "NVIDIA H100 80GB HBM3"'
USABLE_BYTES = 0.75 * 80 * 2**30  # the share that JAX takes by default
NO_LAUNCH = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"),
    *("opt-barrier", "add-dependency", "partition-id"),
}
COMPUTATION = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = .*?\s([a-z][a-z\-]*)\(")


@cache
def device() -> Any:
    """The CUDA plugin carries XLA's description of each card."""
    if not importlib.util.find_spec("jax_plugins"):
        sys.exit('Compiling for an H100 needs `pip install "jax[cuda13]"`.')
    plugin: Any = importlib.util.find_spec("jax_plugins.xla_cuda13")
    with Path(plugin.origin).with_name("xla_cuda_plugin.so").open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    end = data.find(CARD) + len(CARD)
    description = data[data.rfind(b"gpu_device_info {", 0, end) : end].decode()
    jax.devices()  # registers the plugin
    found = topologies.get_topology_desc("", "cuda", target_config=description, topology="1x1x1")
    return found.devices[0]


def placed(tree: Any, axis: str = "device") -> Any:
    """Arrays or shapes, as shapes on the H100."""
    whole = jax.NamedSharding(jax.sharding.Mesh([device()], axis), jax.P())
    shapes = jax.eval_shape(lambda x: x, tree)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=whole), shapes)


@dataclasses.dataclass
class Block:
    """A program, the body of a loop, or the costlier branch of a conditional."""

    name: str
    passes: int | None = 1  # None: XLA does not know, and the block is counted once
    asks: bool = False  # the host reads a flag from the device before each pass
    operations: Counter[str] = dataclasses.field(default_factory=Counter)  # its own launches
    inner: list["Block"] = dataclasses.field(default_factory=list)

    @property
    def launches(self) -> int:
        """Kernels and device copies in one pass."""
        return self.operations.total() + sum(b.launches * (b.passes or 1) for b in self.inner)

    @property
    def waits(self) -> int:
        """Of the host for the device, in one pass."""
        return self.asks + sum(block.waits * (block.passes or 1) for block in self.inner)

    @property
    def main_loop(self) -> "Block":
        return max(self.inner, key=lambda block: block.launches * (block.passes or 1))


def blocks(compiled: Any) -> Block:
    bodies: dict[str, list[tuple[str, str]]] = {}
    for line in compiled.as_text().splitlines():
        if header := COMPUTATION.match(line):
            body = bodies["ENTRY" if header[1] else header[2]] = []
        elif bodies and (found := INSTRUCTION.match(line)):
            body.append((found[1], line))

    def read(computation: str, block: Block) -> Block:
        for operation, line in bodies[computation]:
            source = _first(r'op_name="(.*?)"', line)
            if operation == "while":
                count = _first(r'"known_trip_count":\{"n":"(\d+)"', line)
                loop = Block(_scopes(source) or "loop", int(count) if count else None, not count)
                if not count:  # a known length needs no test on the device
                    read(_first(r"condition=%([\w.\-]+)", line), loop)
                block.inner.append(read(_first(r"body=%([\w.\-]+)", line), loop))
            elif operation == "conditional":
                listed = _first(r"(branch_computations=\{.*?\}|true_comp.*?false_comp\S+)", line)
                names = re.findall(r"%([\w.\-]+)", listed)
                branches = (read(name, Block("if", asks=True)) for name in names)
                block.inner.append(max(branches, key=lambda branch: branch.launches))
            elif operation == "call":
                read(_first(r"to_apply=%([\w.\-]+)", line), block)
            elif operation not in NO_LAUNCH and not operation.endswith("-done"):
                block.operations[f"{_scopes(source)} {source.rpartition('/')[2] or operation}"] += 1
        return block

    return read("ENTRY", Block("program"))


def memory_mib(compiled: Any) -> float:
    use = compiled.memory_analysis()
    held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
    return (held + use.temp_size_in_bytes) / 2**20


def _first(pattern: str, line: str) -> str:
    found = re.search(pattern, line)
    return found[1] if found else ""


def _scopes(source: str) -> str:
    """The innermost two `jax.named_scope`s or Flax modules in an operation's name."""
    words = re.findall(r"[\w.]+", re.sub(r"jit\(.*?\)", "", source.rpartition("/")[0]))
    plumbing = r"while|body|cond|vmap|jvp|transpose|closed_call|shard_map|branch_\d_fun|checkpoint"
    named = list(dict.fromkeys(word for word in words if not re.fullmatch(plumbing, word)))
    return "/".join(named[-2:]) + " (gradient)" * ("transpose(" in source)
