"""IAC: independent actor-critics. Each agent's critic reads only that agent's text.

A critic is a language model with a scalar head, trained on one-turn temporal differences.

    python baselines/iac.py env=text/tldr
"""

from operator import itemgetter

from jmarl.errors import require
from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import TextTrainer
from jmarl.llm.trainers.actor_critic import actor_critic
from jmarl.settings import Positive, settings
from jmarl.settings.language import TextCriticSettings


@settings
class Settings(TextCriticSettings):
    shared_critic: bool = False  # a head on the agent itself, in place of a second model
    value_clip: Positive = 0.2  # for a shared critic, how far a value may move in one iteration


def build(cfg: Settings, task: TextTask) -> TextTrainer:
    if not cfg.shared_critic:
        return actor_critic(cfg, task, views=[itemgetter(agent) for agent in range(task.agents)])
    require(
        (cfg.critic_model, cfg.critic_devices) == (None, None),
        "A shared critic is part of its agent. Leave out algo.critic_model and critic_devices.",
    )
    return actor_critic(cfg, task, views=None, value_clip=cfg.value_clip)


if __name__ == "__main__":
    from jmarl.cli import run_baseline

    run_baseline(__file__)
