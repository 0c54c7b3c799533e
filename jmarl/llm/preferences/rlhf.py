"""The iteration of MARLHF: fit a reward model in each round, and reinforce against it."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jax import Array

from jmarl.llm.network import Network
from jmarl.llm.preferences.contrast import Contrast, descend, margins
from jmarl.llm.preferences.pairs import Pair
from jmarl.llm.preferences.rounds import OfflinePairs
from jmarl.llm.roles import helper_roles
from jmarl.llm.step import Step
from jmarl.llm.tasks.base import Attempt
from jmarl.llm.team import Team, TextTrainer
from jmarl.llm.trainers.actor_critic import labelled
from jmarl.settings.preferences import RewardModelSettings
from jmarl.updates.text import Reading

NAME = "reward_model"


def rlhf(
    cfg: RewardModelSettings,
    source: OfflinePairs,
    inner: TextTrainer,
    loss: Callable[[Array], Array],
    relabel: bool = False,
) -> TextTrainer:
    """`loss` takes the reward model's margins [pair]. With `relabel`, it ranks the next pairs."""
    loss_and_slope = jax.jit(jax.value_and_grad(lambda margin: loss(margin[:, 0])))

    def fit(model: Network, pairs: list[Pair], step: Step) -> None:
        prompts = list(dict.fromkeys(tuple(pair["prompts"]) for pair in pairs))
        count = min(len(prompts) - 1, round(cfg.reward_held_out * len(prompts)))
        aside = {prompts[index] for index in step.rng(NAME).permutation(len(prompts))[:count]}
        training = [pair for pair in pairs if tuple(pair["prompts"]) not in aside]
        model.reset(step.rng(NAME))
        for _ in range(cfg.reward_epochs):
            order = step.rng(NAME).permutation(len(training))
            for batch in np.array_split(order, -(-len(order) // cfg.reward_batch)):
                contrast = contrast_of(model, [training[index] for index in batch])
                step.tally.add("preference_loss", descend(step, [contrast], score, loss_and_slope))
        model.hold(model.learner._replace(opt_state=None))
        if held_out := [pair for pair in pairs if tuple(pair["prompts"]) in aside]:
            step.tally.add(f"{NAME}/accuracy", margins([contrast_of(model, held_out)], score) > 0)

    def iterate(team: Team, step: Step) -> None:
        model, begins = team.networks[NAME], source.place(step)[1] == 0
        judge = partial(_judged, model, step)
        if begins:
            model.park()
            source.collect(team, step, judge if relabel and team.notes.get("fitted") else None)
        if pairs := source.training_pairs(team, step):
            model.wake()
            if begins:
                with step.tally.stage(NAME):
                    fit(model, pairs, step)
                team.notes["fitted"] = True
            step.judge = judge
            inner.iterate(team, step)

    first = inner.roles["agent_0"]
    owns = "nothing" if cfg.reward_frozen else first.owns
    own = helper_roles([NAME], [first], "reward", cfg, owns=owns, outputs=1, parked=True)
    return TextTrainer(inner.roles | own | source.roles, iterate, inner.score)


def score(reading: Reading) -> Array:
    return reading.action_value[:, 0]


def contrast_of(model: Network, pairs: Sequence[Pair]) -> Contrast:
    prompts = [labelled(pair["prompts"]) for pair in pairs for _ in range(2)]
    texts = [labelled(side["texts"]) for p in pairs for side in (p["winner"], p["loser"])]
    return Contrast.of(model, model.samples(prompts, texts))


def _judged(model: Network, step: Step, attempts: Sequence[Attempt]) -> np.ndarray:
    prompts, texts = zip(
        *((labelled(a.prompts), labelled(a.completions)) for a in attempts), strict=True
    )
    with step.tally.stage(NAME), model.awake():
        rewards = model.scores(model.samples(prompts, texts), score)
    step.tally.add(f"{NAME}/reward", rewards)
    return rewards
