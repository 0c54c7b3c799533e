"""MAGRPO (Liu et al., 2025): each agent follows the team's return, relative to its group's.

Every agent answers its prompt several times, and the answers are joined into joint actions. There
is no critic. The samples are the current policy's, so there is no ratio unless `minibatches` > 1.

    python baselines/magrpo.py env=text/tldr
"""

import numpy as np
from jax import Array

from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.llm.trainers.reinforce import reinforce
from jmarl.settings import settings
from jmarl.settings.language import GroupSettings
from jmarl.updates.groups import centred, standardised
from jmarl.updates.text import Reading


@settings
class Settings(GroupSettings):
    """`LanguageSettings` sets the models, sampling and optimiser; `TreeSettings` the rollouts."""

    standardise: bool = True  # divide by the group's standard deviation


def build(s: Settings, task: TextTask) -> TextTrainer:
    def advantage(returns: np.ndarray) -> np.ndarray:
        """[node, sample], of one agent's completions."""
        return standardised(returns) if s.standardise else centred(returns)

    def loss(reading: Reading) -> Array:
        """[sample], to be weighted by the advantage. log π is a sum over a completion's tokens."""
        return -reading.log_prob

    return reinforce(s, task, advantage, loss, least_group=2)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
