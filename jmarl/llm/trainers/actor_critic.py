"""The iteration of IAC and MAAC, which differ in what a critic reads."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.llm.answering import on_own_devices, sampling_of
from jmarl.llm.network import Network
from jmarl.llm.packing import Sample
from jmarl.llm.roles import agent_roles, helper_roles, reference_roles
from jmarl.llm.step import Step
from jmarl.llm.tasks.base import TextTask
from jmarl.llm.team import Team, TextTrainer
from jmarl.llm.trainers import tree
from jmarl.settings.language import TextCriticSettings
from jmarl.updates.groups import per_completion, standardised
from jmarl.updates.text import Reading, negative_log_likelihood, value_loss
from jmarl.updates.tokens import Sampling

View = Callable[[Sequence[str]], str]  # what a critic sees of all prompts, or of all completions


def actor_critic(
    cfg: TextCriticSettings,
    task: TextTask,
    views: Sequence[View] | None,
    value_clip: float | None = None,
) -> TextTrainer:
    """One view makes a central critic, and one per agent a critic each. None: heads on the agents.

    A `q` critic gives V at the end of the prompt and Q at the end of the completion, and the
    advantage is Q − V. The error of Q, in its place, would vanish as the critic learned.
    """
    tree.require_playable(cfg, task)
    agents = range(task.agents)
    served = np.array_split(agents, len(views or agents))  # the agents of each critic

    def critic_loss(reading: Reading, target: Array, old: Array) -> Array:
        error = value_loss(reading.value, target, old[:, 0], value_clip)
        if cfg.critic == "q":
            error += value_loss(reading.action_value, target, old[:, 1], value_clip)
        return cfg.value_weight * error

    def joint_loss(reading: Reading, advantage: Array, **values: Array) -> Array:
        return advantage * negative_log_likelihood(reading) + critic_loss(reading, **values)

    def seen_by(index: int, critic: Network, turn: tree.Turn) -> list[Sample]:
        """[node × joint]."""
        if views is None:
            return [group[i] for group in turn.answers[index] for i in turn.choice[:, index]]
        # What a prompt is worth depends on the turns that are left.
        clock = f"Turns left: {turn.turns_left}\n" * (task.turns > 1)
        prompts = [clock + views[index](attempt.prompts) for attempt in turn.attempts]
        actions = [
            views[index](a.completions) if cfg.critic == "q" else None for a in turn.attempts
        ]
        return critic.samples(prompts, actions)

    def iterate(team: Team, step: Step) -> None:
        turns, critics = tree.play(team, task, cfg, step), team.named("critic") or team.agents
        every = range(len(critics))
        seen = [[x for turn in turns for x in seen_by(i, critics[i], turn)] for i in every]
        with step.tally.stage("critic"):
            each = on_own_devices(lambda i: critics[i].scores(seen[i], _values), every, critics)
        old = np.concatenate(each, -1)  # [attempt, V or Q, agent]
        parts = np.split(old, np.cumsum([len(turn.attempts) for turn in turns])[:-1])
        values = [x.reshape(*t.child.shape, 2, -1) for x, t in zip(parts, turns, strict=True)]

        targets, advantages = [], []  # for each turn [node, joint, agent]
        for number, reward in enumerate(tree.learning_rewards(turns, cfg, step)):
            turn, (v, q) = turns[number], np.moveaxis(values[number], 2, 0)
            later = values[number + 1][:, 0, 0] if number + 1 < len(turns) else None
            target = turn.backed_up(reward, later, cfg.gamma)
            targets.append(target - tree.kl_penalties(team, turn, cfg, step.tally))
            advantages.append((q if cfg.critic == "q" else targets[-1]) - v)

        def own(per_turn: list[np.ndarray], agent: int, shaped: Any = np.asarray) -> np.ndarray:
            """For each of the agent's samples, in all turns."""
            choice = turns[0].choice[:, agent]
            flat = [per_completion(x[..., agent], choice).ravel() for x in per_turn]
            return np.concatenate([shaped(x) for x in flat])

        def teach_agent(agent: int) -> None:
            samples = [sample for turn in turns for sample in turn.samples(agent)]
            advantage = own(advantages, agent, standardised)
            learn = partial(team.agents[agent].learn, step, samples, sign=np.sign(advantage))
            if views is not None:
                return learn(negative_log_likelihood, sampling_of(cfg), advantage)
            before = np.stack([own([x[:, :, end] for x in values], agent) for end in (0, 1)], 1)
            data = {"target": own(targets, agent)[:, None], "old": before[..., None]}
            return learn(joint_loss, sampling_of(cfg), advantage=advantage, **data)

        def teach_critic(index: int) -> None:
            target = np.concatenate([x.reshape(-1, task.agents) for x in targets])
            data = {"target": target[:, served[index]], "old": old[..., served[index]]}
            critics[index].learn(step, seen[index], critic_loss, Sampling(), **data)

        with step.tally.stage("update"):
            on_own_devices(teach_agent, agents, team.agents)
        with step.tally.stage("critic"):
            on_own_devices(teach_critic, every if views else (), critics)

    roles = agent_roles(cfg, task.agents, outputs=int(views is None))
    if views:
        names = [f"critic_{index}" for index in range(len(views))]
        roles |= helper_roles(names, list(roles.values()), "critic", cfg, outputs=len(served[0]))
    roles |= reference_roles(cfg, task.agents) if cfg.kl_weight else {}
    return TextTrainer(roles, iterate, partial(tree.score_greedily, task))


def _values(reading: Reading) -> Array:
    return jnp.stack([reading.value, reading.action_value], 1)


def labelled(texts: Sequence[str]) -> str:
    """All agents' prompts or completions, for a model that judges the team."""
    return "\n\n".join(f"Agent {number}:\n{text}" for number, text in enumerate(texts, 1))
