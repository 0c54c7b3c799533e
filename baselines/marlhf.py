"""MARLHF: fit a Bradley-Terry model of the joint response, then reinforce against it.

Reported returns and evaluations stay those of the task's own reward.

    python baselines/marlhf.py env=text/tldr
"""

from typing import ClassVar, Literal

from jmarl.baselines import iac, maac, magrpo, mareinforce, maremax, marloo

from jmarl.llm.preferences.rlhf import rlhf
from jmarl.llm.preferences.rounds import OfflinePairs
from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.settings import Presets, settings
from jmarl.settings.preferences import RewardModelSettings
from jmarl.updates.preferences import bradley_terry_loss

TRAINERS = {
    "magrpo": magrpo,
    "mareinforce": mareinforce,
    "marloo": marloo,
    "maremax": maremax,
    "iac": iac,
    "maac": maac,
}


@settings
class Settings(RewardModelSettings, magrpo.Settings, maremax.Settings, iac.Settings):
    """With the settings of all six trainers."""

    # A reward model leaves no ties, so at the game's usual rate its noise soon fixes wrong answers.
    presets: ClassVar[Presets] = {"text/game": {"prompts": 16, "lr": 3e-3}}

    rl: Literal["magrpo", "mareinforce", "marloo", "maremax", "iac", "maac"] = "magrpo"


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    return rlhf(cfg, OfflinePairs(cfg, task), TRAINERS[cfg.rl].build(cfg, task), bradley_terry_loss)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
