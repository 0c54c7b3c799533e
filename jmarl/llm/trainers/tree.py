"""Play a task: sample joint actions, reward them, and follow each into the next turn."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jmarl.errors import require
from jmarl.llm.answering import Answers, answer, on_own_devices, sampling_of
from jmarl.llm.packing import Sample
from jmarl.llm.step import Step, Tally
from jmarl.llm.tasks.base import Attempt, Item, TextTask, require_kind
from jmarl.llm.team import Team
from jmarl.settings.language import TreeSettings
from jmarl.updates.groups import token_kl

MOST_ATTEMPTS = 1_000_000  # in one iteration


class Turn(NamedTuple):
    """All nodes at one depth. A node is a prompt for each agent."""

    nodes: list[Attempt]  # without completions
    answers: list[Answers]  # [agent][node][sample]
    choice: np.ndarray  # [joint, agent]: the samples that make up each joint action
    attempts: list[Attempt]  # [node × joint]
    reward: np.ndarray  # [node, joint, agent], as the task gave it
    child: np.ndarray  # [node, joint]: a node of the next turn, or -1
    turns_left: int

    def samples(self, agent: int) -> list[Sample]:
        """[node × sample]."""
        return [sample for group in self.answers[agent] for sample in group]

    def backed_up(self, reward: np.ndarray, later: np.ndarray | None, gamma: float) -> np.ndarray:
        """`reward` [node, joint, agent] plus the discounted value `later` [node, agent] after it.

        A solved task keeps paying its reward, so that it never pays to put the solution off.
        """
        kept = reward * sum(gamma**turn for turn in range(1, self.turns_left + 1))
        if later is None:
            return reward + kept
        return reward + np.where(self.child[..., None] < 0, kept, gamma * later[self.child])


def roots(task: TextTask, items: Sequence[Item]) -> list[Attempt]:
    return [Attempt(item, task.prompts(item), ()) for item in items]


def joint_actions(samples: int, agents: int, joint: str) -> np.ndarray:
    if joint == "aligned":
        return np.arange(samples)[:, None].repeat(agents, 1)
    return np.array(list(itertools.product(range(samples), repeat=agents)))


def require_playable(cfg: TreeSettings, task: TextTask) -> None:
    require_kind(task, TextTask)
    branches = cfg.group_size ** (1 if cfg.joint == "aligned" else task.agents)
    require(
        cfg.prompts * branches**task.turns <= MOST_ATTEMPTS,
        f"{task.turns} turn(s) would make more than {MOST_ATTEMPTS:,} joint actions per iteration. "
        "Lower algo.group_size or algo.prompts, or use algo.joint=aligned.",
    )


def grow(
    team: Team,
    task: TextTask,
    nodes: list[Attempt],
    tally: Tally,
    choice: np.ndarray | None = None,
    rng: np.random.Generator | None = None,
) -> list[Turn]:
    """The tree below `nodes`. Without `choice` and `rng`, one greedy path from each."""
    choice = joint_actions(1, task.agents, "aligned") if choice is None else choice
    turns = []
    while nodes:
        prompts = list(zip(*(node.prompts for node in nodes), strict=True))
        with tally.stage("sample"):
            answers = answer(team.agents, prompts, int(choice.max()) + 1, rng)
        attempts = [
            node._replace(completions=tuple(answers[a][n][i].text for a, i in enumerate(joint)))
            for n, node in enumerate(nodes)
            for joint in choice
        ]
        turns_left = task.turns - 1 - nodes[0].turn
        with tally.stage("reward"):
            attempts, reward = task.scored(attempts)
            unsolved = reward.min(1) < (np.inf if task.solved_at is None else task.solved_at)
            goes_on = unsolved & (turns_left > 0)
            parents = list(itertools.compress(attempts, goes_on))
            following = task.next_prompts(parents)
        shape = len(nodes), len(choice)
        child = np.where(goes_on, goes_on.cumsum() - 1, -1).reshape(shape)
        reward = reward.reshape(*shape, -1)
        turns.append(Turn(nodes, answers, choice, attempts, reward, child, turns_left))
        nodes = [
            Attempt(parent.item, own, (), parent.turn + 1, parent)
            for parent, own in zip(parents, following, strict=True)
        ]
    return turns


def play(team: Team, task: TextTask, cfg: TreeSettings, step: Step) -> list[Turn]:
    """This iteration's tree, logged."""
    nodes = roots(task, step.items(task.items, cfg.prompts))
    choice = joint_actions(cfg.group_size, task.agents, cfg.joint)
    turns = grow(team, task, nodes, step.tally, choice, step.rng("sample"))
    report(turns, step.tally)
    return turns


def score_greedily(task: TextTask, team: Team, step: Step, items: Sequence[Item]) -> None:
    report(grow(team, task, roots(task, items), step.tally), step.tally)


def returns_of(turns: list[Turn], rewards: list[np.ndarray], gamma: float) -> list[np.ndarray]:
    """For each turn [node, joint, agent]: its reward, plus the mean return of its child."""
    returns: list[np.ndarray] = []
    for turn, reward in zip(turns[::-1], rewards[::-1], strict=True):
        returns.insert(0, turn.backed_up(reward, returns[0].mean(1) if returns else None, gamma))
    return returns


def learning_rewards(turns: list[Turn], cfg: TreeSettings, step: Step) -> list[np.ndarray]:
    """For each turn [node, joint, agent]."""
    rewards = []
    for turn in turns:
        reward = turn.reward
        if step.judge:
            reward = np.zeros_like(reward) + step.judge(turn.attempts).reshape(*turn.child.shape, 1)
        rewards.append(
            np.clip(reward * cfg.reward_scale + cfg.reward_shift, cfg.reward_min, cfg.reward_max)
        )
    return rewards


def kl_penalties(team: Team, turn: Turn, cfg: TreeSettings, tally: Tally) -> np.ndarray:
    """[node, joint, agent]: `kl_weight` times each completion's distance from the reference."""
    if not cfg.kl_weight:
        return np.zeros_like(turn.reward)
    references = team.named("reference")

    def distances(agent: int) -> np.ndarray:
        samples = turn.samples(agent)
        there = references[agent].token_log_probs(samples, sampling_of(cfg))
        both = [(here.log_prob, own) for here, own in zip(samples, there, strict=True)]
        kl = [token_kl(*pair).sum() for pair in both]
        tally.add("kl", kl)
        if cfg.kl_penalty == "log_ratio":
            kl = [(here - there).sum() for here, there in both]
        return np.reshape(kl, (len(turn.nodes), -1))[:, turn.choice[:, agent]]

    with tally.stage("reference"):
        each = on_own_devices(distances, range(len(references)), references)
    return cfg.kl_weight * np.stack(each, -1)


def report(turns: list[Turn], tally: Tally) -> None:
    """The task's own figures, and the transcript of one path through the tree."""
    tally.add("return", returns_of(turns, [turn.reward for turn in turns], 1.0)[0].mean(-1))
    for number, turn in enumerate(turns):
        if turn.turns_left or number:
            tally.add(f"reward/turn_{number + 1}", turn.reward.mean(-1))
        for agent in range(len(turn.answers)):
            tally.add(f"agent_{agent}/tokens", [len(x.completion) for x in turn.samples(agent)])
        for attempt in turn.attempts:
            for name, value in attempt.score.figures.items() if attempt.score else ():
                tally.add(name, value)
    tally.transcribe(turns[-1].attempts[0])
