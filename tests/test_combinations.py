"""Every combination of options is refused with its reason, or trains; every pair is trained."""

import itertools

import jax
import numpy as np
import pytest
from support import ONLINE, TINY, job_for

from jmarl.errors import UsageError
from jmarl.loops.trainer import acting_params
from jmarl.updates.learner import Learner

MIXERS, ACTOR_CRITICS = {"vdn", "qmix", "pqn_vdn"}, {"maddpg", "matd3", "masac"}
Q_LEARNERS, ON_POLICY = MIXERS | {"iql"}, {"ippo", "mappo", "pqn_vdn"}
TASKS = {  # action type, then teams
    ("discrete", "one"): "mpe/speaker_listener",  # unequal agents
    ("continuous", "one"): "mpe/speaker_listener",
    ("multi_discrete", "one"): "mpe/reference",
    ("discrete", "opposing"): "mpe/tag",
    ("continuous", "opposing"): "mpe/tag",
}
COMBINATIONS = [
    (algo, torso, *task, sharing, replay)
    for algo in ONLINE
    for torso in ("mlp", "gru", "mingru", "starformer")
    for task in TASKS
    for sharing in ("shared", "per_agent")
    for replay in ("default", "prioritised")
]


def reasons(algo, torso, actions, teams, sharing, replay):
    rules = {
        "needs discrete actions": algo in Q_LEARNERS and actions == "continuous",
        "opposing teams": algo in MIXERS and teams == "opposing",
        "starformer is for": algo in ACTOR_CRITICS and torso == "starformer",
        "never samples from replay": algo in ON_POLICY and replay == "prioritised",
    }
    return [reason for reason, applies in rules.items() if applies]


def covering_all_pairs(combinations):
    pairs = {each: set(itertools.combinations(each, 2)) for each in combinations}
    missing = set().union(*pairs.values())
    while missing:
        best = max(combinations, key=lambda each: len(pairs[each] & missing))
        missing -= pairs[best]
        yield best


def job_of(algo, torso, actions, teams, sharing, replay):
    settings = TINY | {"torso": torso, "share_parameters": sharing == "shared", "layers": 1}
    settings |= {} if replay == "default" else {"replay": replay}
    if algo in ON_POLICY:
        settings |= {"minibatches": 2, "epochs": 1}
    else:
        settings |= {"warmup_steps": 0, "batch_size": 4, "replay_steps": 200, "updates": 2}
    return job_for(algo, TASKS[actions, teams], settings, {"actions": actions, "max_steps": 4})


def assert_trains(trainer):
    """Finite metrics, and a gradient for every array of parameters, or Adam would not move it."""

    def train(key):
        start = trainer.init(key)
        end, metrics = trainer.run(start, key, 0, 3, 10)
        return start.learner, end.learner, metrics

    quickly = {"xla_backend_optimization_level": 0}
    *learners, metrics = jax.jit(train, compiler_options=quickly)(jax.random.key(0))
    assert metrics["updates"] > 0 and all(np.isfinite(x).all() for x in metrics.values())
    before, after = (
        jax.tree.map(lambda x: x.params, tree, is_leaf=lambda x: isinstance(x, Learner))
        for tree in learners
    )
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        assert np.isfinite(new).all() and (old != new).any(), jax.tree_util.keystr(path)
    return acting_params(learners[1])


def test_a_combination_is_refused_exactly_where_the_table_says():
    for combination in COMBINATIONS:
        if expected := reasons(*combination):
            with pytest.raises(UsageError, match="|".join(expected)):
                job_of(*combination)
        else:
            assert job_of(*combination).iterations > 0


@pytest.mark.parametrize(
    "combination",
    list(covering_all_pairs([each for each in COMBINATIONS if not reasons(*each)])),
    ids="-".join,
)
@pytest.mark.slow(every=4)
def test_every_pair_of_options_trains(combination):
    assert_trains(job_of(*combination).trainer)


@pytest.mark.slow
def test_grids_train_through_a_cnn():
    settings = TINY | {"rollout_steps": 4, "minibatches": 2, "encoder": "auto"}
    job = job_for("ippo", "jaxmarl/overcooked", settings, {"layout": "cramped_room"})
    assert assert_trains(job.trainer)["grid"]["Conv_1"]["kernel"].shape[:2] == (3, 3)
