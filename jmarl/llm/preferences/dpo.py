"""The iteration of MADPO, offline or online."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jax import Array

from jmarl.errors import require
from jmarl.llm.network import Network
from jmarl.llm.packing import Sample
from jmarl.llm.preferences.contrast import Contrast, descend, margins
from jmarl.llm.preferences.pairs import Pair
from jmarl.llm.preferences.rounds import OfflinePairs
from jmarl.llm.roles import agent_roles, reference_roles
from jmarl.llm.step import Step
from jmarl.llm.team import Team, TextTrainer
from jmarl.llm.trainers.tree import score_greedily
from jmarl.settings.preferences import DPOSettings
from jmarl.updates.text import Reading


def dpo(
    cfg: DPOSettings, source: OfflinePairs, loss: Callable[[Array, Array], Array]
) -> TextTrainer:
    """`loss` takes the margins of log π [pair, agent], under the policy and under the reference."""
    require(
        not cfg.kl_weight and cfg.minibatches == 1,
        "MADPO has algo.beta and algo.batch_size in place of kl_weight and minibatches.",
    )
    agents, loss_and_slope = source.task.agents, jax.jit(jax.value_and_grad(loss))

    def begin_round(team: Team, step: Step) -> None:
        new, reference = source.collect(team, step), []
        with step.tally.stage("reference"):
            for agent, network in enumerate(team.named("reference") if new else ()):
                with network.awake():
                    reference.append(margins([_contrast(network, agent, new)], _log_prob)[:, 0])
        for index, pair in enumerate(new):
            pair["reference"] = [float(own[index]) for own in reference] or [0.0] * agents

    def iterate(team: Team, step: Step) -> None:
        within = source.place(step)[1]
        if within == 0:
            begin_round(team, step)
        if pairs := source.training_pairs(team, step):
            batch = step.items(pairs, min(cfg.batch_size, len(pairs)), within)
            reference = np.array([pair["reference"] for pair in batch])
            with step.tally.stage("update"):
                contrasts = [_contrast(net, agent, batch) for agent, net in enumerate(team.agents)]
                value = descend(step, contrasts, _log_prob, lambda x: loss_and_slope(x, reference))
            step.tally.add("preference_loss", value)

    references = reference_roles(cfg, agents) if cfg.use_reference else {}
    roles = {name: role._replace(parked=True) for name, role in references.items()}
    roles = agent_roles(cfg, agents) | roles | source.roles
    return TextTrainer(roles, iterate, partial(score_greedily, source.task))


def _log_prob(reading: Reading) -> Array:
    return reading.log_prob


def _contrast(network: Network, agent: int, pairs: Sequence[Pair]) -> Contrast:
    sides = [(p["prompts"][agent], side) for p in pairs for side in (p["winner"], p["loser"])]
    texts = [None if side["tokens"] else side["texts"][agent] for _, side in sides]
    written = network.samples([prompt for prompt, _ in sides], texts)
    samples = [
        Sample(sample.prompt, tuple(side["tokens"][agent]) if side["tokens"] else sample.completion)
        for sample, (_, side) in zip(written, sides, strict=True)
    ]
    return Contrast.of(network, samples)
