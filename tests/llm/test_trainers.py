"""The six reinforcement trainers: their arithmetic, what they learn, and their runs."""

import dataclasses
import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from llm_support import (
    QUIET,
    assert_resumes,
    first_step,
    game_job,
    logged,
    logits_of,
    team_of,
    train_game,
    weights_of,
)

import jmarl
from jmarl import UsageError
from jmarl.cli import main
from jmarl.llm.models.loading import load_model
from jmarl.llm.network import Network
from jmarl.llm.packing import Sample
from jmarl.llm.tasks.base import Score
from jmarl.llm.trainers import tree
from jmarl.runs.resolve import make_job
from jmarl.settings.language import LanguageSettings
from jmarl.updates.groups import per_completion, token_kl
from jmarl.updates.learner import Learner
from jmarl.updates.text import apply_gradient, new_moments, value_loss

SMALL = {"prompts": 4, "group_size": 4}
OWN_MODEL = """
import flax.linen as nn, jax, numpy as np, jmarl
from jmarl.llm.models.loading import LanguageModel, load_model

class Bag(nn.Module):
    def setup(self):
        self.embed = nn.Embed(32, 16)
        self.head = self.param("head", nn.initializers.zeros, (17, 16))
    def __call__(self, tokens, positions, visible):
        return 4 * visible @ self.embed(tokens)
    def unembedding(self):
        return self.head

params = Bag().init(jax.random.key(0), np.zeros((1, 1), int), None, np.ones((1, 1, 1)))["params"]
tokenizer = load_model("scratch", words=jmarl.make_task("text/game").words).tokenizer
model = LanguageModel(Bag(), params, tokenizer, context=64)
"""


def scripted(algo, monkeypatch, rewards, turns=1, solved_at=None, **settings):
    """One iteration in which agent a's i-th sample is "i", and greedy play is "g".

    Returns each network's arguments to `learn`.
    """

    def answer(networks, prompts, count, rng):
        texts = [str(i) if rng else "g" for i in range(count)]
        return [
            [[Sample((1,), (2,), x, np.log([0.5])) for x in texts] for _ in own] for own in prompts
        ]

    task = jmarl.TextTask(
        items=[""],
        formatters=[lambda _: "p"] * 2,
        reward=lambda attempts: [
            rewards[a.prompts[0][1:] + "".join(a.completions)] for a in attempts
        ],
        turns=turns,
        feedback=lambda attempts: [["p" + "".join(a.completions)] * 2 for a in attempts],
        solved_at=solved_at,
    )
    algo = {"name": algo, "model": "scratch", "prompts": 1, **settings}
    job, taught = make_job({"algo": algo, "env": {"name": "custom/x"}}, task), {}

    def learn(self, step, samples, loss, sampling, weight=1.0, sign=None, **data):
        taught[self.name] = {
            "weight": weight * data.get("advantage", 1),
            "samples": samples,
            **data,
        }

    monkeypatch.setattr(tree, "answer", answer)
    monkeypatch.setattr(Network, "learn", learn)
    job.trainer.iterate(team_of(job), first_step())
    return taught


@pytest.mark.parametrize(
    ("algo", "settings", "expected"),
    [
        ("magrpo", {}, np.array([-2, -1, 3]) / np.sqrt(14 / 3)),
        ("magrpo", {"standardise": False}, [-2, -1, 3]),
        ("mareinforce", {}, [1, 2, 6]),
        (
            "mareinforce",
            {"reward_scale": 2, "reward_shift": -3, "reward_min": 0, "reward_max": 5},
            [0, 1, 5],
        ),
        ("marloo", {}, [-3, -1.5, 4.5]),
        ("maremax", {}, [-3, -2, 2]),
        ("maremax", {"baseline": "best"}, [-5, -4, 0]),
    ],
)
def test_the_advantages_really_differ(algo, settings, expected, monkeypatch):
    rewards = {"00": 1, "11": 2, "22": 6, "gg": 4}
    taught = scripted(algo, monkeypatch, rewards, group_size=3, **settings)
    for agent in ("agent_0", "agent_1"):
        np.testing.assert_allclose(taught[agent]["weight"], expected)


def test_cross_averages_over_the_partner_s_samples(monkeypatch):
    rewards = {"00": 1, "01": 3, "10": 5, "11": (11, 13)}
    taught = scripted("mareinforce", monkeypatch, rewards, group_size=2, joint="cross")
    assert taught["agent_0"]["weight"].tolist() == [2, 8]
    assert taught["agent_1"]["weight"].tolist() == [3, 8]
    assert per_completion(jax.numpy.array([1.0, 3, 5]), np.array([0, 0, 1])).tolist() == [2, 5]


def test_returns_are_discounted_and_a_solved_task_keeps_paying(monkeypatch):
    rewards = {"00": 1, "11": 9, "0000": 2, "0011": 6}
    taught = scripted("mareinforce", monkeypatch, rewards, 2, 9, group_size=2, gamma=0.5)
    assert taught["agent_0"]["weight"].tolist() == [1 + 0.5 * 4, 9 + 0.5 * 9, 2, 6]


@pytest.mark.parametrize("algo", ["mareinforce", "maac"])
@pytest.mark.parametrize(("penalty", "kl"), [("log_ratio", np.log(2)), ("k3", np.log(2) - 0.5)])
def test_the_distance_from_the_reference_is_subtracted(algo, penalty, kl, monkeypatch):
    monkeypatch.setattr(Network, "token_log_probs", lambda _, x, s: [np.log([0.25])] * len(x))
    monkeypatch.setattr(Network, "scores", lambda _, x, part: np.zeros((len(x), 2, 2)))
    taught = scripted(algo, monkeypatch, {"00": 1}, group_size=1, kl_weight=0.1, kl_penalty=penalty)
    found = taught["critic_0"]["target"] if algo == "maac" else taught["agent_1"]["weight"]
    np.testing.assert_allclose(found, 1 - 0.1 * kl)
    assert token_kl(np.zeros(1), np.zeros(1)) == 0


@pytest.mark.parametrize(
    ("critic", "signs"), [("v", [-1, 1, -1, 1, -1, 1]), ("q", [1, -1, 1, -1, 1, -1])]
)
def test_critic_targets_and_advantages(critic, signs, monkeypatch):
    values = np.array([[1, 1, 4, 4, 8, 8], [3, 2, 5, 3, 9, 7]], float).T[..., None]  # V and Q
    monkeypatch.setattr(Network, "scores", lambda *_: values)
    rewards = {"00": 1, "11": 2, "0000": 3, "0011": 5, "1100": 7, "1111": 9}
    taught = scripted("iac", monkeypatch, rewards, 2, group_size=2, gamma=0.5, critic=critic)
    assert taught["critic_1"]["target"].ravel().tolist() == [1 + 2, 2 + 4, 3, 5, 7, 9]
    np.testing.assert_allclose(taught["agent_1"]["weight"], signs)
    assert all(bool(x.completion) == (critic == "q") for x in taught["critic_1"]["samples"])


def test_bfloat16_moments_follow_float32_ones():
    """Rounded to the nearest, the second moment could never decay."""
    params = np.zeros(500, np.float32)
    grads = np.random.default_rng(0).normal(size=(1500, 500)).astype(np.float32)
    grads[300:] *= 0.1

    def trained(precision):
        start = Learner(params, new_moments(params, precision))
        return jax.lax.scan(lambda x, g: apply_gradient(x, g, 1e-3, 0.0, 1e9), start, grads)[0]

    narrow, wide = trained("bfloat16"), trained("float32")
    assert narrow.opt_state[1][0].nu.dtype == "bfloat16"
    ratio = np.float32(narrow.opt_state[1][0].nu) / wide.opt_state[1][0].nu
    assert abs(ratio.mean() - 1) < 0.02 and np.abs(ratio - 1).max() < 0.3
    assert np.abs(narrow.params - wide.params).mean() < 0.03 * np.abs(wide.params).mean()


def test_value_clipping_takes_the_worse_error():
    value, target, old = np.array([[1.0], [1.0]]), np.array([[2.0], [-1.0]]), np.zeros((2, 1))
    np.testing.assert_allclose(value_loss(value, target, old), [1, 4])
    np.testing.assert_allclose(value_loss(value, target, old, 0.2), [1.8**2, 4])


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        *((algo, {}) for algo in ("magrpo", "mareinforce", "marloo", "maremax", "iac", "maac")),
        ("iac", {"shared_critic": True}),
        ("magrpo", {"joint": "cross", "minibatches": 2, "top_k": 12}),
    ],
)
@pytest.mark.slow(every=2)
def test_each_trainer_learns_the_game(algo, settings, tmp_path):
    run = train_game(algo, tmp_path, 50, run={"log_points": 25}, **settings)
    returns = logged(run, "return")
    assert returns[0] < 0.1 and returns[-1] > 0.9
    assert run.summary["eval"]["return"] == [1.0]  # on locks that it has not seen


@pytest.mark.slow
def test_a_q_critic_learns_and_its_advantage_does_not_vanish(tmp_path):
    run = train_game("iac", tmp_path, 60, critic="q", minibatches=8, lr=1e-3, critic_lr=3e-3)
    assert logged(run, "return")[-1] > 0.4


def test_with_a_kl_term_the_policy_ends_at_the_known_optimum(tmp_path):
    run = train_game("marloo", tmp_path, 150, {"agents": 1}, kl_weight=0.5, lr_decay=1.0)
    best = np.exp(1 / 0.5) / (np.exp(1 / 0.5) + 16)  # the even reference times exp(reward / weight)
    assert logged(run, "return")[-1] == pytest.approx(best, abs=0.04)


def test_a_user_s_own_model_learns_beside_jmarl_s(tmp_path):
    (tmp_path / "bag.py").write_text(OWN_MODEL)
    models = [str(tmp_path / "bag.py"), "scratch"]
    assert train_game("magrpo", tmp_path / "run", 50, model=models).summary["eval"]["return"] == [
        1.0
    ]
    with pytest.raises(UsageError, match="lora_rank=0"):
        train_game("magrpo", tmp_path / "lora", 1, model=models, lora_rank=2)


@pytest.mark.slow
def test_agents_and_a_central_critic_each_use_their_own_tokenizer(tmp_path):
    letters = str(load_model("scratch/16x1").params.folder)
    job = game_job(
        "maac", {"turns": 2}, model=["scratch", letters], critic_model=letters, prompts=2
    )
    team, step = team_of(job), first_step()
    assert [net.tokenizer.size for net in team.networks.values()] == [17, 257, 257]
    job.trainer.iterate(team, step)
    assert step.tally.sums["count/critic_0/loss"] == 1


@pytest.mark.slow
def test_a_stopped_run_resumes_exactly(tmp_path, monkeypatch):
    def train(out):
        return train_game(
            "maac",
            out,
            6,
            {"turns": 2},
            {"seeds": 2, "evaluations": 2},
            kl_weight=0.1,
            precision="bfloat16",
            **SMALL,
        )

    whole = assert_resumes(train, tmp_path, monkeypatch, 3)
    assert jmarl.evaluate(whole.path) == whole.summary["eval"]
    assert (whole.path / "curve.png").exists()
    first = json.loads((whole.path / "transcripts.jsonl").read_text().partition("\n")[0])
    assert [len(turn["completions"]) for turn in first["turns"]] == [2, 2]
    assert "again" in first["turns"][1]["prompts"][0]


def test_exported_agents_are_the_trained_ones(tmp_path, capsys):
    run = train_game("magrpo", tmp_path / "run", 3, lora_rank=2)
    assert main(["export", str(run.path), f"out={tmp_path / 'a b'}"]) == 0
    agent, tokens = jmarl.load_team(run.path).agents[1], [[1, 5, 9]]
    exported = load_model(str(tmp_path / "a b" / "agent_1"), LanguageSettings(precision="float32"))
    found = logits_of(exported.module, {"params": exported.read()}, tokens)
    np.testing.assert_allclose(
        found, logits_of(agent.model.module, agent.variables, tokens), atol=1e-5
    )
    assert np.abs(found - logits_of(exported.module, agent.base.variables, tokens)).max() > 1e-3
    assert main(["export", str(run.path), f"out={tmp_path / 'a b'}"]) == 2
    assert "exists already" in capsys.readouterr().err


def test_one_frozen_base_serves_agents_critics_and_references():
    networks = team_of(game_job("iac", lora_rank=2, kl_weight=0.1)).networks
    assert len(networks) == 6 and len({id(network.base) for network in networks.values()}) == 1
    assert list(team_of(game_job("magrpo")).networks) == ["agent_0", "agent_1"]


PLACED = """
import sys, jax, numpy as np
from llm_support import *
jax.config.update("jax_num_cpu_devices", 4)
def trained(**where):
    where["prompts"] = 16
    job = game_job("maac", group_size=2, kl_weight=0.1, max_new_tokens=2, lr=1e-3, **where)
    team = team_of(job)
    for count in range(2):
        job.trainer.iterate(team, first_step(count))
    return team.networks
one = trained()
many = trained(devices=[[0, 1], 2], critic_devices=[[0, 1, 2, 3]], reference_devices=[3, 1])
homes = [sorted(d.id for d in x.variables["params"]["qkv"].devices()) for x in many.values()]
assert homes == [[0, 1], [2], [0, 1, 2, 3], [3], [1]], homes
assert many["critic_0"].variables["params"]["qkv"].addressable_shards[0].data.shape == (2, 24, 32)
for name in ("agent_0", "agent_1", "critic_0"):
    here, there = (jax.tree.leaves(jax.device_get(x[name].learner.opt_state)) for x in (one, many))
    assert max(np.abs(x).max() for x in here[1:]) > 1e-3
    for a, b in zip(here, there):
        np.testing.assert_allclose(a, b, atol=1e-5)
"""


@pytest.mark.slow
def test_placement_and_sharding_give_the_single_device_result():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", PLACED], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda attempts: 1 / 0, r"raised ZeroDivisionError.*test_trainers.py:\d+"),
        (lambda attempts: [float("nan")] * len(attempts), "returned nan"),
        (lambda attempts: [Score(1, {"x": float("inf")})] * len(attempts), "finite"),
        (lambda attempts: [Score(1, {"steps": 2})] * len(attempts), "another name"),
        (lambda attempts: ["1"] * len(attempts), "returned '1'"),
        (lambda attempts: [(1, 2, 3)] * len(attempts), "each of the 2 agents"),
        (lambda attempts: [1.0], "1 results for 128 attempts"),
        (lambda attempts: 1.0, "no list"),
    ],
)
def test_a_bad_reward_is_an_error_and_the_checkpoint_stays(bad, message, tmp_path):
    game, calls = jmarl.make_task("text/game"), []

    def reward(attempts):
        calls.append(1)
        return (game.reward if len(calls) == 1 else bad)(attempts)

    task, s = (
        dataclasses.replace(game, reward=reward),
        dataclasses.asdict(game_job("magrpo").settings),
    )
    with pytest.raises(UsageError, match=message):
        jmarl.train("magrpo", task, settings=s, steps=3, checkpoint_s=0, out=tmp_path, **QUIET)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["1"]


def test_a_diverging_seed_keeps_its_parameters(tmp_path, monkeypatch):
    good = train_game("magrpo", tmp_path / "good", 1)
    update = Network.update

    def poisoned(self, step, samples, loss, sampling, weight, **data):
        update(self, step, samples, loss, sampling, weight * 1e38**step.count, **data)

    monkeypatch.setattr(Network, "update", poisoned)
    run = train_game("magrpo", tmp_path / "bad", 2)
    assert run.summary["diverged"] == {"0": 1} and run.summary["eval"]["return"] == [None]
    np.testing.assert_equal(weights_of(run.path), weights_of(good.path))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=qmix env=text/tldr", "is a text task"),
        ("algo=magrpo env=mpe/spread", "Unknown text task"),
        ("algo=magrpo env=text/memory", "only with each other"),
        ("algo=memory_grpo env=text/game", "only with each other"),
        ("algo=magrpo", "Name a text task"),
        ("algo=magrpo env=text/game algo.max_new_tokens=9000", "exceed the context of agent_0"),
        ("algo=magrpo env=text/game algo.group_size=1", "at least 2"),
        ("algo=magrpo env=text/game env.turns=9", "more than 1,000,000"),
        ("algo=magrpo env=text/game algo.devices=[0,7]", "no device 7"),
        ("algo=magrpo env=text/game algo.devices=gpu", "a device number"),
        ("algo=magrpo env=text/game algo.model=[scratch,scratch,scratch]", "3 entries"),
        ("algo=magrpo env=text/game algo.model=/no/such/folder", "no model folder"),
        ("algo=magrpo env=text/coding env.feedback=expert_edits", "env.expert"),
        ("algo=madpo env=text/coding", "env.turns=1"),
        ("algo=madpo_iter env=text/game algo.comparator=model", "comparator_model"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(words, message, tmp_path, capsys):
    assert main(["train", *words.split(), f"out={tmp_path / 'run'}"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_missing_extra_says_what_to_install():
    hide = "import sys; sys.modules['tokenizers'] = None; from jmarl.cli import main"
    command = [
        sys.executable,
        "-c",
        f"{hide}; sys.exit(main(['train', 'algo=magrpo', 'env=text/tldr']))",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and ".[llm]" in done.stderr
