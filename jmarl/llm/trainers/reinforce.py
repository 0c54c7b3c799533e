"""The iteration of MAGRPO and its relatives, which differ only in the advantage."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from jax import Array

from jmarl.errors import require
from jmarl.llm.answering import on_own_devices, sampling_of
from jmarl.llm.roles import agent_roles, reference_roles
from jmarl.llm.step import Step
from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import Team, TextTrainer
from jmarl.llm.trainers import tree
from jmarl.settings.language import TreeSettings
from jmarl.updates.groups import per_completion
from jmarl.updates.text import Loss, Reading


def policy_gradient(
    cfg: TreeSettings,
    task: TextTask,
    advantage: Callable[[np.ndarray], np.ndarray],
    loss: Loss,
    least_group: int = 1,
    greedy_baseline: bool = False,
) -> TextTrainer:
    """Each agent descends the mean of `loss(reading, advantage)`, both [sample].

    `advantage` takes returns [node, sample]. A sample whose advantage is 0 is never read.
    With `greedy_baseline`, a return is counted from that of greedy play at its node.
    """
    require(cfg.group_size >= least_group, f"algo.group_size must be at least {least_group}.")
    tree.require_playable(cfg, task)

    def returns_of(turns: list[tree.Turn], step: Step) -> list[np.ndarray]:
        return tree.returns_of(turns, tree.learning_rewards(turns, cfg, step), cfg.gamma)

    def iterate(team: Team, step: Step) -> None:
        turns = tree.play(team, task, cfg, step)
        returns = returns_of(turns, step)
        for turn, own in zip(turns, returns, strict=True):
            own -= tree.kl_penalties(team, turn, cfg, step.tally)
            if greedy_baseline:
                own -= returns_of(tree.grow(team, task, turn.nodes, step.tally), step)[0]

        def learn(agent: int) -> None:
            choice = turns[0].choice[:, agent]
            each = [advantage(per_completion(x[..., agent], choice)).ravel() for x in returns]
            own = np.concatenate(each)
            samples = [sample for turn in turns for sample in turn.samples(agent)]
            team.agents[agent].learn(
                step, samples, loss, sampling_of(cfg), 1.0 * (own != 0), np.sign(own), advantage=own
            )

        with step.tally.stage("update"):
            on_own_devices(learn, range(task.agents), team.agents)

    roles = agent_roles(cfg, task.agents) | (
        reference_roles(cfg, task.agents) if cfg.kl_weight else {}
    )
    return TextTrainer(roles, iterate, partial(tree.score_greedily, task))


def reinforce(
    cfg: TreeSettings,
    task: TextTask,
    advantage: Callable[[np.ndarray], np.ndarray],
    loss: Loss,
    least_group: int = 1,
    greedy_baseline: bool = False,
) -> TextTrainer:
    """`policy_gradient`, for a `loss(reading)` that is still to be multiplied by the advantage."""
    return policy_gradient(cfg, task, advantage, _weighted(loss), least_group, greedy_baseline)


@cache  # one function for one loss, so that its compiled gradient is reused
def _weighted(loss: Loss) -> Loss:
    def weighted(reading: Reading, advantage: Array) -> Any:
        found = loss(reading)
        return (advantage * found[0], found[1]) if isinstance(found, tuple) else advantage * found

    return weighted
