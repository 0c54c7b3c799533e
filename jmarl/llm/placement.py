"""Which devices hold a model, and how its arrays are divided among them."""

import dataclasses
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jmarl.errors import require

AXIS = "model"
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


@dataclasses.dataclass(frozen=True)
class Placement:
    numbers: tuple[int, ...]  # indices into `jax.local_devices()`

    @cached_property
    def mesh(self) -> Mesh:
        devices = jax.local_devices()
        for number in self.numbers:
            require(
                0 <= number < len(devices),
                f"There is no device {number}: this machine has {len(devices)}, counted from 0.",
            )
        require(len(set(self.numbers)) == len(self.numbers), f"{self.numbers} repeats a device.")
        return Mesh(np.array([devices[number] for number in self.numbers]), (AXIS,))

    def put(self, tree: Any) -> Any:
        """Each matrix is split along its longer side. The compiler adds the communication."""
        return jax.device_put(tree, jax.tree.map(lambda x: self._sharding(np.shape(x)), tree))

    def _sharding(self, shape: tuple[int, ...]) -> NamedSharding:
        sides = range(len(shape))[-2:] if len(shape) > 1 and len(self.numbers) > 1 else ()
        even = [axis for axis in sides if shape[axis] % len(self.numbers) == 0]
        spec = [None] * max(even, key=shape.__getitem__) + [AXIS] if even else []
        return NamedSharding(self.mesh, PartitionSpec(*spec))
