"""MADPO: direct preference optimisation (Rafailov et al., 2023) of a team's joint response.

The pairs are the first policy's own responses, ranked by the task's reward, or come from a file.

    python baselines/madpo.py env=text/tldr
"""

from jax import Array

from jmarl.llm.preferences.dpo import dpo
from jmarl.llm.preferences.rounds import OfflinePairs
from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.settings import settings
from jmarl.settings.preferences import DPOSettings
from jmarl.updates.preferences import joint_dpo_loss


@settings
class Settings(DPOSettings):
    """`PairSettings` says how pairs are made, and `DPOSettings` how they are learned."""


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    def loss(margin: Array, reference: Array) -> Array:
        """log π(winner) − log π(loser), as [pair, agent]. Without a reference, its margin is 0."""
        return joint_dpo_loss(margin, reference, cfg.beta)

    return dpo(cfg, OfflinePairs(cfg, task), loss)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
