"""A dataset as the arrays that an offline learner samples from."""

from functools import cached_property
from typing import Any

import numpy as np

from jmarl.datasets.episodes import Dataset
from jmarl.datasets.packing import Sequences, pack
from jmarl.envs.history import encode_action, history_signal
from jmarl.envs.spec import Continuous, EnvSpec
from jmarl.errors import require
from jmarl.settings import OfflineSettings
from jmarl.updates.batch import Batch

MOST_HELD_OUT = 2048  # episodes; they stay on the device throughout


class Batches:
    """`spec` is that of the environment, without any history that the settings add."""

    def __init__(self, dataset: Dataset, spec: EnvSpec, cfg: OfflineSettings) -> None:
        self.dataset, self.spec, self.cfg = dataset, spec, cfg
        order = np.random.default_rng(0).permutation(len(dataset.lengths))
        kept = min(int(np.ceil((cfg.held_out or 0) * len(order))), MOST_HELD_OUT)
        longest = int(dataset.lengths.max())
        longest = min(longest, cfg.sequence_length or longest)
        self.training = pack(dataset, order[kept:], longest)
        self.held_out = pack(dataset, order[:kept], longest)
        require(
            self.held_out.pieces or not cfg.held_out,
            "The held-out episodes have no step to score. Raise algo.held_out, or set it to 0.",
        )
        require(
            self.training.pieces,
            f"No step of the {len(order)} episode(s) is left to train on. Lower algo.held_out.",
        )

    @property
    def sequences_per_batch(self) -> int:
        """So many sequences hold `batch_size` pieces, on average."""
        return max(1, round(self.cfg.batch_size * len(self.training.rows) / self.training.pieces))

    @property
    def sequence_bytes(self) -> int:
        one = self.gather(self.training, slice(1))
        return sum(x.nbytes for x in one if x is not None)

    def gather(self, sequences: Sequences, which: Any) -> Batch:
        """A Batch of NumPy arrays that are all [sequence, row, ...], with no memory."""
        index, first, valid = sequences.rows[which], sequences.first[which], sequences.valid[which]
        rows, spec = self.dataset.rows.take(index), self.spec
        obs, state = rows.obs, rows.state if spec.state_size else None
        if self.cfg.needs_history:
            state = obs.reshape(*index.shape, -1) if state is None else state
            obs = np.concatenate([obs, self._history(index)], -1)
        action = rows.action
        if isinstance(spec.actions, Continuous):
            action = np.asarray(encode_action(spec.actions, action))
        # The last step of a piece bootstraps, whether or not its episode goes on.
        last = valid & ~np.roll(valid, -1, 1)
        arrays: dict[str, Any] = dict(
            obs=obs,
            legal=rows.legal,
            alive=rows.alive,
            first=first,
            action=action,
            reward=self._reward[index] * np.float32(self._reward_scale),
            terminated=rows.terminated & valid,
            truncated=last & ~rows.terminated,
            valid=valid,
            state=state,
        )
        return Batch(**arrays)

    @cached_property
    def _reward(self) -> np.ndarray:
        """[row, column], unscaled."""
        return self.spec.learners_reward(self.dataset.rows.reward)

    @cached_property
    def _reward_scale(self) -> float:
        """Scaled but not centred: a shift would change what it is worth to end an episode."""
        played = np.delete(self._reward, self.dataset.finals, 0)
        return self.cfg.reward_scale or 1 / (float(played.std(dtype=float)) or 1)

    @cached_property
    def _signal(self) -> np.ndarray:
        """[row, column]: the previous reward, the return still to come, or nothing."""
        dataset, reward = self.dataset, self._reward
        if history_signal(self.cfg) == "return_to_go":
            before = np.cumsum(reward, 0, dtype=float) - reward
            return np.repeat(before[dataset.finals], dataset.lengths + 1, 0) - before
        # A final row has no reward, so an episode's first row reads 0.
        return np.roll(reward, 1, 0) * (history_signal(self.cfg) == "reward")

    def _history(self, index: np.ndarray) -> np.ndarray:
        """What `envs.history.History` adds to the observations of the rows `index`."""
        start = np.isin(index, self.dataset.starts)[..., None, None]
        previous = encode_action(self.spec.actions, self.dataset.rows.action[index - 1])
        shape = *index.shape, self.spec.num_agents, 1
        columns = (np.broadcast_to(x, shape) for x in (start, self._signal[index][..., None]))
        return np.concatenate([np.where(start, 0, previous), *columns], -1, dtype=np.float32)
