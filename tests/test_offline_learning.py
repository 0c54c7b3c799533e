"""Offline algorithms find the known best policy of toy games, from data that does not play it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import for_torso

import jmarl
from jmarl.runs.opening import open_run

SMALL = {"hidden_size": 32, "layers": 1, "lr": 5e-3, "batch_size": 64}


def learned(algo, dataset, out, steps=1000, **settings):
    run = {"steps": steps, "evaluations": 0, "log_points": 1, "quiet": True}
    settings = for_torso(SMALL | settings)
    result = jmarl.train(algo, dataset=dataset, settings=settings, out=out / "run", **run)
    return result.summary["eval"]["return"][0]


def random_play(folder, env, **options):
    given = {"env": env, "env_options": options, "quality": "random", "episodes": 3000}
    return jmarl.collect(**given, out=folder / "a.h5")[0]


@pytest.mark.parametrize(
    ("algo", "actions", "settings"),
    [
        ("vdn_cql", "multi_discrete", {"penalty": "global_simplified", "cql_weight": 0.1}),
        ("vdn_cql", "discrete", {"penalty": "global_raw", "share_parameters": False}),
        ("qmix_cql", "discrete", {"torso": "gru", "previous_action": True}),
        ("maicq", "multi_discrete", {}),
        ("maicq", "discrete", {"stepwise_critic": True, "optimizer": "rmsprop", "torso": "gru"}),
        ("itd3_bc", "discrete", {"torso": "gru"}),
        ("itd3_bc", "continuous", {"value_weight": 100.0}),
        ("matd3_bc", "multi_discrete", {}),
        ("matd3_bc", "continuous", {"value_weight": 100.0, "torso": "gru"}),
    ],
)
@pytest.mark.slow(every=2)
def test_the_best_policy_is_found_in_random_play(algo, actions, settings, tmp_path, optimised):
    dataset = random_play(tmp_path, "toy/target", actions=actions)
    assert jmarl.load_dataset(dataset).returns.mean() < 0.8
    assert learned(algo, dataset, tmp_path, **settings) > 1.9


@pytest.mark.parametrize(("algo", "best"), [("qmix_cql", 8), ("vdn_cql", 7)])
def test_the_two_step_game_has_its_known_answers(algo, best, tmp_path, optimised):
    dataset = random_play(tmp_path, "toy/two_step")
    settings = {"td_lambda": 0.0, "cql_weight": 0.01, "reward_scale": 1.0, "tau": 0.1}
    assert learned(algo, dataset, tmp_path, 2000, **settings) == best
    if algo == "vdn_cql":
        program, learner, _ = open_run(tmp_path / "run")
        params = jax.tree.map(lambda x: x[0], learner.params["agents"])
        obs, first = jnp.tile(jnp.eye(3)[2], (1, 1, 2, 1)), jnp.ones((1, 1), bool)
        q = program.job.trainer.actor.network.apply(params, None, obs, first)[1][0, 0]
        assert_allclose(q[0, :, None] + q[1], [[-1.5, 2.5], [2.5, 6.5]], atol=0.3)


@pytest.mark.parametrize(("weight", "stays"), [(0.0, False), (1.0, True)])
def test_the_penalty_keeps_the_policy_to_actions_in_the_data(weight, stays, tmp_path, optimised):
    """The data plays 2A only, and its rewards are negative, so whatever it lacks looks better."""
    obs = np.tile(np.eye(3)[[0, 1], None], (50, 2, 1))
    path = jmarl.write_dataset(
        tmp_path / "a.h5",
        obs=obs,
        action=np.zeros((100, 2), int),
        legal=np.ones((100, 2, 2), bool),
        reward=np.tile([-9, -9], 50),
        terminated=np.tile([0, 1], 50),
        env="toy/two_step",
    )
    found = learned("vdn_cql", path, tmp_path, cql_weight=weight, reward_scale=1.0)
    assert (found == 7) == stays


@pytest.mark.slow
def test_bc_copies_continuous_actions_within_the_environments_own_bounds(tmp_path, optimised):
    settings = {"hidden_size": 16, "num_envs": 16}
    options = {"env_options": {"actions": "continuous"}, "settings": settings, "steps": 30_000}
    expert = jmarl.train("ippo", "toy/target", **options, out=tmp_path / "expert", quiet=True)
    (path,) = jmarl.collect(expert.path, quality="expert", episodes=500, out=tmp_path / "a.h5")
    assert learned("bc", path, tmp_path) > max(1.9, expert.summary["eval"]["return"][0] - 0.01)


@pytest.mark.slow
def test_bc_with_hindsight_returns_plays_as_well_as_it_is_asked_to(tmp_path, optimised):
    settings = {"torso": "starformer", "conditioning": "return_to_go", "window": 2}
    dataset = random_play(tmp_path, "toy/target")
    assert learned("bc", dataset, tmp_path, **settings, target_return=2.0) > 1.8
    assert learned("bc", dataset, tmp_path / "low", **settings, target_return=0.0) < 0.2
