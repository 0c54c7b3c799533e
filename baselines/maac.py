"""MAAC: agents act on their own prompts, and one central critic reads everyone's.

The critic has its own tokenizer, and one output for each agent, as rewards and KL terms may differ.

    python baselines/maac.py env=text/tldr
"""

from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.llm.trainers.actor_critic import actor_critic, labelled
from jmarl.settings import settings
from jmarl.settings.language import TextCriticSettings


@settings
class Settings(TextCriticSettings):
    """`TextCriticSettings` chooses the critic's model and devices, and whether it is V or Q."""


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    return actor_critic(cfg, task, views=[labelled])


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
