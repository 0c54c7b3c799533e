"""The memory agent's iterations: first imitation, and then GRPO with one sample for each chunk."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jmarl.errors import require
from jmarl.llm.answering import sampling_of
from jmarl.llm.memory import tools
from jmarl.llm.memory.keeper import Keeper, Rollout, fresh
from jmarl.llm.memory.teacher import demonstration
from jmarl.llm.packing import Sample
from jmarl.llm.roles import helper_roles
from jmarl.llm.step import Step
from jmarl.llm.tasks.base import require_kind
from jmarl.llm.tasks.streams import Stream, StreamTask
from jmarl.llm.team import Team, TextTrainer
from jmarl.llm.trainers.tree import MOST_ATTEMPTS
from jmarl.settings.memory import MemorySettings
from jmarl.updates.text import Loss, negative_log_likelihood
from jmarl.updates.tokens import Sampling


def memory_grpo(
    cfg: MemorySettings, task: StreamTask, advantage: Callable[[np.ndarray], np.ndarray], loss: Loss
) -> TextTrainer:
    """`advantage` maps a stream's rewards [rollout, chunk] to the same shape.

    `loss` gets `advantage`, `sampled` and `reference` for each token, and is averaged over tokens.
    """
    require_kind(task, StreamTask)
    require(cfg.group_size >= 2, "algo.group_size must be at least 2.")
    require(
        cfg.prompts * cfg.group_size <= MOST_ATTEMPTS,
        f"algo.prompts × algo.group_size must be at most {MOST_ATTEMPTS:,}.",
    )
    keeper, streams = Keeper(cfg), (*task.items, *task.held_out)
    require(
        keeper.judge or all(q["scoring"] != "judge" for x in streams for q in x["questions"]),
        "LongMemEval's answers are graded by a model. Name one with algo.judge_model.",
    )
    role = keeper.roles["agent_0"]

    def imitate(team: Team, step: Step) -> None:
        agent, rng = team.agents[0], step.rng("teacher")

        def teacher(views: list[tools.View], active: list[Rollout]) -> list[Sample]:
            texts = [
                demonstration(own.chunks[len(own.entries)], own.memory, view, rng)
                for view, own in zip(views, active, strict=True)
            ]
            return agent.samples([view.prompt for view in views], texts)

        with step.tally.stage("warm_start"):
            rollouts = keeper.roll_out(team, fresh(step.items(task.items, cfg.prompts)), teacher)
            samples = [entry.sample for own in rollouts for entry in own.entries]
            step.lr_scale = (cfg.warm_lr or role.lr) / role.lr  # type: ignore[operator]
            agent.learn(step, samples, negative_log_likelihood, Sampling(), _per_token(samples))
        if step.count + 1 == cfg.warm_steps:
            agent.hold(agent.learner._replace(opt_state=None))
            for reference in team.named("reference"):
                reference.copy_from(agent)

    def reinforce(team: Team, step: Step) -> None:
        chosen = [x for x in step.items(task.items, cfg.prompts) for _ in range(cfg.group_size)]
        with step.tally.stage("sample"):
            rollouts = keeper.roll_out(
                team, fresh(chosen), keeper.sampling(team, step.rng("sample"))
            )
        rewards = keeper.rewards(team, chosen, rollouts, step.tally)
        groups = (
            np.stack(rewards[at : at + cfg.group_size])
            for at in range(0, len(chosen), cfg.group_size)
        )
        advantages = np.concatenate([advantage(group).ravel() for group in groups])
        samples = [entry.sample for own in rollouts for entry in own.entries]
        sampled = reference = [sample.log_prob for sample in samples]
        with step.tally.stage("reference"):
            for network in team.named("reference"):
                reference = network.token_log_probs(samples, sampling_of(cfg))
        spread = [np.full(len(x.completion), a) for x, a in zip(samples, advantages, strict=True)]
        data: Any = {"advantage": spread, "sampled": sampled, "reference": reference}
        with step.tally.stage("update"):
            team.agents[0].learn(step, samples, loss, sampling_of(cfg), _per_token(samples), **data)

    def iterate(team: Team, step: Step) -> None:
        (imitate if step.count < cfg.warm_steps else reinforce)(team, step)

    def score(team: Team, step: Step, items: Sequence[Stream]) -> None:
        rollouts = keeper.roll_out(team, fresh(items), keeper.sampling(team, None))
        keeper.rewards(team, items, rollouts, step.tally)

    reference = helper_roles(
        ["reference_0"] * bool(cfg.kl_weight), [role], "reference", cfg, lr=None
    )
    return TextTrainer(keeper.roles | reference, iterate, score, ("reader", "judge"))


def _per_token(samples: Sequence[Sample]) -> float:
    """The weight that turns a mean over samples of their sums into a mean over tokens."""
    return len(samples) / sum(len(sample.completion) for sample in samples)
