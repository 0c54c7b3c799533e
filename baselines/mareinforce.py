"""MAREINFORCE: each agent follows the team's return itself, with no baseline.

Unlike its relatives it depends on where the reward's zero lies, which `reward_shift` moves.

    python baselines/mareinforce.py env=text/tldr
"""

from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.llm.trainers.reinforce import reinforce
from jmarl.settings import settings
from jmarl.settings.language import GroupSettings
from jmarl.updates.text import negative_log_likelihood


@settings
class Settings(GroupSettings):
    """As MAGRPO's. A group of one works too."""


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    return reinforce(cfg, task, lambda returns: returns, negative_log_likelihood)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
