"""A memory agent after Mem-alpha (Wang et al., 2025), trained by clipped GRPO.

The agent reads a stream chunk by chunk, and edits a memory through tool calls. A frozen reader
then answers questions from that memory alone.

    python baselines/memory_grpo.py env=text/memory
"""

import numpy as np
from jax import Array

from jmarl.llm.memory.grpo import memory_grpo
from jmarl.llm.tasks.streams import StreamTask
from jmarl.llm.team import TextTrainer
from jmarl.settings import Positive, settings
from jmarl.settings.memory import MemorySettings
from jmarl.updates.groups import standardised, token_kl
from jmarl.updates.text import Reading, dual_clip_loss


@settings
class Settings(MemorySettings):
    """`MemorySettings` has the prompts, the reward's weights, the reader and the judge."""

    clip: Positive = 0.2
    dual_clip: Positive = 3.0  # the largest ratio that counts where the advantage is negative


def build(cfg: Settings, task: StreamTask) -> TextTrainer:
    def advantage(rewards: np.ndarray) -> np.ndarray:
        """[rollout, chunk], of one stream. Pooling mistakes an easy chunk for a good action."""
        if cfg.groups == "pooled":
            return standardised(rewards.ravel(), ddof=1).reshape(rewards.shape)
        return standardised(rewards.T, ddof=1).T

    def loss(reading: Reading, advantage: Array, sampled: Array, reference: Array) -> Array:
        """The arguments are [token], and the result [sample]."""
        log_prob = reading.token_log_prob
        surrogate = dual_clip_loss(log_prob - sampled, advantage, cfg.clip, cfg.dual_clip)
        return reading.total(surrogate + cfg.kl_weight * token_kl(log_prob, reference))

    return memory_grpo(cfg, task, advantage, loss)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
