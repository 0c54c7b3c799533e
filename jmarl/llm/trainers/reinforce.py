"""The iteration of MAGRPO and its relatives, which differ only in the advantage."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jmarl.errors import require
from jmarl.llm.answering import on_own_devices, sampling_of
from jmarl.llm.roles import agent_roles, reference_roles
from jmarl.llm.step import Step
from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import Team, TextTrainer
from jmarl.llm.trainers import tree
from jmarl.settings.language import TreeSettings
from jmarl.updates.groups import per_completion
from jmarl.updates.text import Loss


def reinforce(
    s: TreeSettings,
    task: TextTask,
    advantage: Callable[[np.ndarray], np.ndarray],
    loss: Loss,
    least_group: int = 1,
    greedy_baseline: bool = False,
) -> TextTrainer:
    """Each agent descends the mean of `advantage(returns [node, sample])` × `loss(reading)`.

    With `greedy_baseline`, a return is counted from that of greedy play at its node.
    """
    require(s.group_size >= least_group, f"algo.group_size must be at least {least_group}.")
    tree.require_playable(s, task)

    def returns_of(turns: list[tree.Turn], step: Step) -> list[np.ndarray]:
        return tree.returns_of(turns, tree.learning_rewards(turns, s, step), s.gamma)

    def iterate(team: Team, step: Step) -> None:
        turns = tree.play(team, task, s, step)
        returns = returns_of(turns, step)
        for turn, own in zip(turns, returns, strict=True):
            own -= tree.kl_penalties(team, turn, s, step.tally)
            if greedy_baseline:
                own -= returns_of(tree.grow(team, task, turn.nodes, step.tally), step)[0]

        def learn(agent: int) -> None:
            choice = turns[0].choice[:, agent]
            each = [advantage(per_completion(own[..., agent], choice)).ravel() for own in returns]
            weight = np.concatenate(each)
            samples = [sample for turn in turns for sample in turn.samples(agent)]
            team.agents[agent].learn(step, samples, loss, sampling_of(s), weight, np.sign(weight))

        with step.tally.stage("update"):
            on_own_devices(learn, range(task.agents), team.agents)

    roles = agent_roles(s, task.agents) | (reference_roles(s, task.agents) if s.kl_weight else {})
    return TextTrainer(roles, iterate, partial(tree.score_greedily, task))
