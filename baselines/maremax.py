"""MAREMAX: the baseline is the return of the team's greedy play from the same prompts.

This is ReMax (Li et al., 2024) for a team. CoMLRL subtracts the group's best return instead.

    python baselines/maremax.py env=text/tldr
"""

from typing import Literal

import numpy as np

from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.llm.trainers.reinforce import reinforce
from jmarl.settings import settings
from jmarl.settings.language import GroupSettings
from jmarl.updates.text import negative_log_likelihood


@settings
class Settings(GroupSettings):
    """As MAGRPO's."""

    baseline: Literal["greedy", "best"] = "greedy"  # best: of the group, which needs no rollout


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    if cfg.baseline == "greedy":
        return reinforce(cfg, task, np.asarray, negative_log_likelihood, greedy_baseline=True)

    def below_best(returns: np.ndarray) -> np.ndarray:
        return returns - returns.max(-1, keepdims=True)

    return reinforce(cfg, task, below_best, negative_log_likelihood, least_group=2)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
