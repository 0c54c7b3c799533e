"""Iterated MADPO: each round pits the policy against a comparator, and learns from the outcomes.

python baselines/madpo_iter.py env=text/tldr
"""

from functools import partial

from jmarl.llm.preferences.dpo import dpo
from jmarl.llm.preferences.rounds import OnlinePairs
from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.settings import settings
from jmarl.settings.preferences import DPOSettings, OnlinePairSettings
from jmarl.updates.preferences import joint_dpo_loss


@settings
class Settings(OnlinePairSettings, DPOSettings):
    """`OnlinePairSettings` has the rounds, the replay and the comparator."""


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    return dpo(cfg, OnlinePairs(cfg, task), partial(joint_dpo_loss, beta=cfg.beta))


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
