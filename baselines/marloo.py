"""MARLOO: a completion's baseline is the mean return of the others in its group.

This is RLOO (Ahmadian et al., 2024) for a team. The baseline does not depend on the completion, so
the gradient is unbiased.

    python baselines/marloo.py env=text/tldr
"""

from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.llm.trainers.reinforce import reinforce
from jmarl.settings import settings
from jmarl.settings.language import GroupSettings
from jmarl.updates.groups import leave_one_out
from jmarl.updates.text import negative_log_likelihood


@settings
class Settings(GroupSettings):
    """As MAGRPO's."""


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    return reinforce(cfg, task, leave_one_out, negative_log_likelihood, least_group=2)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
