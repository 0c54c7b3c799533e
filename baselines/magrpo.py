"""MAGRPO (Liu et al., 2025): each agent follows the team's return, relative to its group's.

Every agent answers its prompt several times, and the answers are joined into joint actions. There
is no critic. The samples are the current policy's, so there is no ratio unless `minibatches` > 1.

    python baselines/magrpo.py env=text/tldr
"""

import numpy as np
from jax import Array

from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.llm.trainers.reinforce import policy_gradient
from jmarl.settings import settings
from jmarl.settings.language import GroupSettings
from jmarl.updates.groups import centred, standardised
from jmarl.updates.text import Reading


@settings
class Settings(GroupSettings):
    """`LanguageSettings` sets the models, sampling and optimiser; `TreeSettings` the rollouts."""

    standardise: bool = True  # divide by the group's standard deviation


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    def advantage(returns: np.ndarray) -> np.ndarray:
        """A = (R − mean R) / std R, within each group. Returns are [node, sample]."""
        return standardised(returns) if cfg.standardise else centred(returns)

    def loss(reading: Reading, advantage: Array) -> tuple[Array, dict[str, Array]]:
        """J = mean of A log π(a|h), where log π sums a completion's tokens. All are [sample]."""
        return -advantage * reading.log_prob, {"log_prob": reading.log_prob}

    return policy_gradient(cfg, task, advantage, loss, least_group=2)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
