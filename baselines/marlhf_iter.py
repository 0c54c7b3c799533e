"""Iterated MARLHF: each round collects pairs against a comparator, and fits a new reward model.

python baselines/marlhf_iter.py env=text/tldr
"""

from jmarl.baselines import marlhf

from jmarl.llm.preferences.rlhf import rlhf
from jmarl.llm.preferences.rounds import OnlinePairs
from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.settings import settings
from jmarl.settings.preferences import OnlinePairSettings
from jmarl.updates.preferences import bradley_terry_loss


@settings
class Settings(OnlinePairSettings, marlhf.Settings):
    relabel: bool = False  # rank new pairs by the last reward model, in place of the task


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    source, inner = OnlinePairs(cfg, task), marlhf.TRAINERS[cfg.rl].build(cfg, task)
    return rlhf(cfg, source, inner, bradley_terry_loss, cfg.relabel)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
