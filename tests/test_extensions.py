"""What a copied baseline can change, and the examples that show it."""

import ast
import dataclasses
import shutil
import subprocess
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jmarl.baselines import ippo, mappo
from support import Tagged, batch_of, job_for

import jmarl
from jmarl.envs import make_env
from jmarl.envs.toy import Target
from jmarl.loops.actors import stochastic_actor
from jmarl.loops.on_policy import on_policy
from jmarl.loops.rollout import Rollout
from jmarl.loops.trainer import acting_params
from jmarl.networks.agents import AgentNetwork
from jmarl.networks.teams import TeamNetworks
from jmarl.runs.algorithms import load_baseline
from jmarl.runs.folder import RunFolder
from jmarl.runs.sweep import points_of
from jmarl.updates.batch import Batch
from jmarl.updates.policies import Categorical
from jmarl.updates.ppo import Samples, ppo_loss
from jmarl.updates.q_learning import td_errors

ROOT, KEY = Path(__file__).parents[1], jax.random.key(0)
EXAMPLES = {  # its parent, task, steps and best return; its own setting; its own metric
    "weighted_qmix": ("qmix", "toy/matrix", 10_000, 8, {"alpha": [0.02, 1.0]}, "free_loss"),
    "attention": ("vdn", "toy/relay", 10_000, 1, {"weight_decay": [1e-4, 50.0]}, "q_spread"),
    "curiosity": ("ippo", "toy/lock", 200_000, 1, {"bonus_weight": [0.02, 0.0]}, "novelty"),
}


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.slow(every=3)
def test_an_example_learns_what_its_parent_cannot(name, tmp_path, optimised):
    parent, task, steps, best, grid, metric = EXAMPLES[name]
    run = {"seeds": 3, "seed": 100, "steps": steps, "quiet": True, "evaluations": 0}
    sweep = jmarl.sweep(ROOT / f"examples/{name}.py", task, grid, out=tmp_path / "own", **run)
    own, spoilt = (jmarl.resume(point.path).summary["eval"]["return"] for point in points_of(sweep))
    stock = jmarl.train(parent, task, out=tmp_path / "stock", **run).summary["eval"]["return"]
    assert own == [best] * 3
    assert np.median(stock) < best / 2 and np.mean(spoilt) < best
    assert RunFolder(sweep / "0").read_log()[-1][metric] >= 0


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_short_and_imports_what_the_manual_names(name):
    text = (ROOT / f"examples/{name}.py").read_text("utf-8")
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    imports = [x for x in ast.walk(ast.parse(text)) if isinstance(x, ast.ImportFrom)]
    names = [alias.name for x in imports if x.module.startswith("jmarl") for alias in x.names]
    assert text.count("\n") < 150
    assert not [name for name in names if f"`{name}`" not in manual and f"`{name}(" not in manual]


def test_mappo_writes_out_the_librarys_loss(monkeypatch):
    monkeypatch.setattr(mappo, "ppo", lambda env, cfg, *parts, **_: parts)
    env, random = make_env("toy/target"), np.random.default_rng(0)
    policy, agents, critic, loss, _ = mappo.build(mappo.Settings(), env)
    rows = {"obs": random.normal(size=(4, 5, 2, 6)), "alive": random.random((4, 5, 2)) < 0.8}
    batch = batch_of(random.integers(0, 4, (3, 5, 2)), np.zeros((3, 5, 1)), 4, **rows)
    batch = batch._replace(log_prob=-3 * random.random((3, 5, 2))).without_last_row()
    samples = Samples(batch, None, *random.normal(size=(2, 3, 5, 1)))
    params = {"agents": agents.init(KEY), "critic": critic.init(KEY)}
    outputs, values = agents.unroll(params["agents"], batch), critic.unroll(params["critic"], batch)
    weights = {"clip": 0.2, "value_weight": 0.5, "entropy_weight": 0.01}
    expected = ppo_loss(policy, outputs, values, samples, **weights)
    np.testing.assert_allclose(*map(jax.tree.leaves, (loss(params, samples), expected)), rtol=1e-5)

    # Every value lies 1 from the rollout's and on its goal, so the clipped one is 0.8 off.
    loss = mappo.build(mappo.Settings(value_clip=0.2, huber_delta=0.5), env)[3]
    samples = samples._replace(goal=values[:, :, 0], value=values[:, :, 0] - 1)
    assert loss(params, samples)[1]["value_loss"] == pytest.approx(0.5 * (0.8 - 0.25), rel=1e-4)


def test_a_batch_needs_only_four_fields():
    ended, q = jnp.array([[False], [True]]), jnp.arange(6.0).reshape(3, 1, 1, 2)
    action, reward = jnp.zeros((2, 1, 1), int), jnp.ones((2, 1, 1))
    batch = Batch(obs=jnp.zeros((3, 1, 1, 1)), action=action, reward=reward, terminated=ended)
    errors = jax.jit(lambda batch: td_errors(q, q, batch, gamma=0.5))(batch)
    assert errors.ravel().tolist() == [0 - (1 + 0.5 * 3), 2 - 1]


class Shaped(Tagged):
    def advance(self, key, state, action):
        state, outcome = super().advance(key, state, action)
        return state, outcome._replace(info={"steps": 1.0}, shaping=jnp.array([10.0, 30.0]))


def test_shaping_fades_from_learning_and_never_enters_a_return(tmp_path):
    cfg, env = ippo.Settings(num_envs=4, hidden_size=8), Shaped(fixed_length=True)
    trainer = ippo.build(cfg, env)
    state = trainer.init(KEY)
    collect = jax.jit(Rollout(env, trainer.actor, cfg).collect)
    for progress, share in (0.0, 1), (0.25, 0.5), (0.5, 0), (0.9, 0):
        _, batch, sums = collect(acting_params(state.learner), state.players, KEY, progress)
        assert (batch.reward == 3 + 40 * share).all()
        assert sums["returns"].tolist() == [16, 32]


def test_info_is_summed_over_each_episode_and_reported(tmp_path):
    settings = {"num_envs": 4, "rollout_steps": 3, "hidden_size": 8, "normalise_values": False}
    run = jmarl.train("ippo", Shaped(), settings=settings, steps=200, out=tmp_path, quiet=True)
    rows = [row for row in RunFolder(tmp_path).read_log() if row["return"]]
    assert [3 * row["info/steps"] for row in rows] == pytest.approx([x["return"] for x in rows])
    scores = run.summary["eval"]
    assert 3 * scores["info/steps"][0] == pytest.approx(scores["return"][0])


def test_extras_reach_the_loss_and_any_optimiser_and_policy_may_play():
    cfg, env, policy = ippo.Settings(num_envs=4, hidden_size=8), Target(), Categorical(4)
    agents = AgentNetwork(cfg, env.spec)
    actor = stochastic_actor(agents, policy)._replace(extras=lambda outputs, *_: {"out": outputs})

    def loss(params, batch):
        gap = agents.unroll(params["agents"], batch, slice(-1)) - batch.extras["out"]
        return params["w"], {"gap": jnp.abs(gap).max(), "size": jnp.abs(batch.extras["out"]).max()}

    def run(**options):
        start = lambda key: {"agents": agents.init(key), "w": jnp.zeros(())}  # noqa: E731
        trainer = on_policy(env, actor, cfg, start, loss, optimizer=optax.sgd(0.5), **options)
        return jax.jit(lambda: trainer.run(trainer.init(KEY), KEY, 0, 1, 1))()

    state, sums = run()
    assert state.learner.params["w"] == -0.5 * 8
    assert sums["mean/gap"] < 1e-5 < sums["mean/size"]
    silent = run(playing=lambda learner, _: jax.tree.map(jnp.zeros_like, acting_params(learner)))
    assert silent[1]["mean/size"] == 0


def test_any_recurrent_module_is_a_torso_and_teams_may_differ():
    spec, cfg = make_env("mpe/tag").spec, ippo.Settings(hidden_size=8)
    torsos = {"adversaries": nn.LSTMCell(6), "agents": None}
    network = TeamNetworks(spec, lambda team, own: AgentNetwork(cfg, own, torso=torsos[team]))
    params, obs = network.init(KEY), jax.random.normal(KEY, (5, 2, 4, spec.obs_size))
    first, apply = jnp.zeros((5, 2), bool).at[3, 0].set(True), jax.jit(network.apply)
    _, whole = apply(params, network.initial_memory(2), obs, first)
    memory, steps = network.initial_memory(2), []
    for t in range(5):
        memory, outputs = apply(params, memory, obs[t : t + 1], first[t : t + 1])
        steps.append(outputs[0])
    np.testing.assert_allclose(whole, steps, atol=1e-5)
    moved = (apply(params, network.initial_memory(2), obs.at[0].add(1), first)[1] != whole).any(-1)
    remembers = np.array(spec.teams) == "adversaries"
    assert moved[4].tolist() == [[False] * 4, remembers.tolist()]


def test_a_copy_keeps_its_tuned_values_and_a_restated_default_beats_them(tmp_path):
    copy = shutil.copy(ROOT / "baselines/vdn.py", tmp_path / "copy.py")
    assert vars(job_for(str(copy), "smax/3m").settings) == vars(job_for("vdn", "smax/3m").settings)
    (tmp_path / "own.py").write_text(
        "from jmarl.baselines.vdn import build\nfrom jmarl.settings import QSettings, settings\n"
        "@settings\nclass Settings(QSettings):\n    gamma: float = 0.85\n"
    )
    assert job_for(str(tmp_path / "own.py"), "smax/3m").settings.gamma == 0.85


@pytest.mark.parametrize("name", ["qmix", "mappo"])
@pytest.mark.slow(every=2)
def test_a_released_baseline_computes_what_todays_does(name, tmp_path):
    shown = subprocess.run(
        ["git", "show", f"c14073c:baselines/{name}.py"], cwd=ROOT, capture_output=True
    )
    if shown.returncode:
        pytest.skip("the released commit is not in this checkout")
    (tmp_path / "old.py").write_bytes(shown.stdout)
    env, found = make_env("toy/target"), []
    for module in map(load_baseline, (name, str(tmp_path / "old.py"))):
        cfg = module.Settings(hidden_size=8, num_envs=4)
        cfg = dataclasses.replace(cfg, warmup_steps=0) if name == "qmix" else cfg
        trainer = module.build(cfg, env)
        found.append(
            jax.jit(lambda t=trainer: t.run(t.init(KEY), KEY, 0, 3, 3)[0].learner.params)()
        )
    for new, old in zip(*map(jax.tree.leaves, found), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-5)
