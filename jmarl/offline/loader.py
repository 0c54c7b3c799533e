"""An offline run's data on the devices: once for all seeds, or shard after shard."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jmarl.datasets.batches import Batches
from jmarl.datasets.packing import Sequences
from jmarl.loops.offline import DeviceData
from jmarl.runs import devices

DEVICE_SHARE = 0.25  # of a device's whole memory, so that a resumed run cuts the same shards


class Loader:
    """Sequences are in a random order, so every shard is a sample of all the data."""

    def __init__(self, batches: list[Batches], mesh: Mesh, device_gib: float | None) -> None:
        self.batches, self.mesh = batches, mesh
        room = device_gib * 2**30 if device_gib else DEVICE_SHARE * devices.whole_memory(mesh)
        whole = sum(len(each.training.rows) * each.sequence_bytes for each in batches)
        self.shards = math.ceil(whole / room)
        self.resident = [math.ceil(len(each.training.rows) / self.shards) for each in batches]
        self.bytes = math.ceil(whole / self.shards)
        self._held: tuple[int, list[DeviceData]] | None = None

    def spans(self, start: int, stop: int, total: int) -> Iterator[tuple[int, int, int]]:
        """Iterations `start` to `stop` of `total`, cut where the shard changes; and that shard.

        A shard stays for one pass over it, or less if the run could not otherwise see them all.
        """
        pairs = zip(self.resident, self.batches, strict=True)
        one_pass = math.ceil(sum(sequences / each.sequences_per_batch for sequences, each in pairs))
        stay = total if self.shards == 1 else max(1, min(one_pass, total // self.shards))
        for visit in range(start // stay, -(-stop // stay)):
            yield max(start, visit * stay), min(stop, (visit + 1) * stay), visit

    def training(self, visit: int) -> list[DeviceData]:
        if not self._held or self._held[0] != visit:
            self._held = None  # free the old shard first
            on_device = []
            for sequences, each in zip(self.resident, self.batches, strict=True):
                which = (visit * sequences + np.arange(sequences)) % len(each.training.rows)
                on_device.append(self._placed(each, each.training, which))
            self._held = visit, on_device
        return self._held[1]

    @cached_property
    def held_out(self) -> list[DeviceData]:
        return [self._placed(each, each.held_out, slice(None)) for each in self.batches]

    def _placed(self, batches: Batches, sequences: Sequences, which: Any) -> DeviceData:
        return DeviceData(
            jax.tree.map(self._share, batches.gather(sequences, which)), batches.sequences_per_batch
        )

    def _share(self, x: np.ndarray) -> jax.Array:
        first = self.mesh.devices.flat[0]
        if first.platform == "cpu":  # its devices all read one array, if JAX aligned that array
            x = np.asarray(jax.device_put(x, first))
        return jax.device_put(x, NamedSharding(self.mesh, PartitionSpec()))
