"""Pairs, comparators, replay, and the four trainers that learn from them."""

import dataclasses
import json
import weakref
from collections import Counter

import jax
import numpy as np
import pytest
from llm_support import (
    assert_resumes,
    chat_server,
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
from jmarl.llm.answering import answer
from jmarl.llm.models.loading import load_model
from jmarl.llm.network import Network
from jmarl.llm.preferences import pairs, rlhf
from jmarl.llm.preferences.comparators import Comparator, joint_prompt, responses_of, sections
from jmarl.llm.preferences.contrast import margins
from jmarl.llm.preferences.rounds import OfflinePairs
from jmarl.llm.tasks.game import right_key
from jmarl.runs.folder import RunFolder
from jmarl.settings.preferences import OnlinePairSettings
from jmarl.updates.preferences import bradley_terry_loss, joint_dpo_loss

PROMPTS = [("door red", "box blue"), ("gate green", "safe red")]


def test_losses_match_hand_arithmetic():
    assert bradley_terry_loss(np.log([3.0, 1.0])) == pytest.approx(
        -(np.log(3 / 4) + np.log(1 / 2)) / 2
    )
    margin, reference = np.array([[3.0, -1.0]]), np.array([[0.5, 0.5]])
    assert joint_dpo_loss(margin, 0 * reference, 0.1) == pytest.approx(np.log1p(np.exp(-0.2)))
    assert joint_dpo_loss(margin, reference, 0.1) == pytest.approx(np.log1p(np.exp(-0.1)))


def write_pairs(path, items):
    rows = [
        {"prompts": [f"{thing} {colour}"] * 2}
        | {"rejected": [right_key((colour, thing), agent + shift) for agent in (0, 1)]}
        | {"chosen": [right_key((colour, thing), agent) for agent in (0, 1)]}
        for colour, thing in items
        for shift in (1, 2, 3)
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return rows


@pytest.mark.parametrize("use_reference", [False, True])
def test_madpo_s_gradient_is_that_of_the_joint_loss(use_reference, tmp_path):
    rows = write_pairs(tmp_path / "pairs.jsonl", [("red", "box"), ("blue", "door"), ("red", "box")])
    options = {"pairs_file": str(tmp_path / "pairs.jsonl"), "use_reference": use_reference}
    job = game_job("madpo", max_grad_norm=1e9, **options)
    team, step = team_of(job), first_step()
    module, encode = team.agents[0].model.module, team.agents[0].tokenizer
    first = jax.tree.map(np.array, team.agents[0].variables)
    moved = [jax.tree.map(lambda x, k=k: x * k, first) for k in (1.5, 0.7)]
    for agent, params in zip(team.agents, moved, strict=True):
        agent.hold(agent.learner._replace(params=jax.tree.map(np.array, params)))

    def margin(variables, agent):
        both = []
        for side in ("chosen", "rejected"):
            ids = np.array(
                [encode.encode(r["prompts"][0]) + encode.completion(r[side][agent]) for r in rows]
            )
            log_prob = jax.nn.log_softmax(logits_of(module, variables, ids)[:, 1:-1])
            both.append(jax.numpy.take_along_axis(log_prob, ids[:, 2:, None], -1).sum((1, 2)))
        return both[0] - both[1]

    def loss(both):
        total = sum(margin(v, i) - use_reference * margin(first, i) for i, v in enumerate(both))
        return -jax.nn.log_sigmoid(0.5 * total).mean()

    value, grads = jax.jit(jax.value_and_grad(loss))(moved)
    job.trainer.iterate(team, step)
    assert step.tally.sums["sum/preference_loss"] == pytest.approx(float(value), rel=1e-4)
    for agent, expected in zip(team.agents, grads, strict=True):
        moment = agent.learner.opt_state[1][0].mu
        jax.tree.map(
            lambda m, g: np.testing.assert_allclose(10 * m, g, atol=1e-5), moment, expected
        )


@pytest.mark.parametrize(
    ("selection", "expected"),
    [("reward_gap", [4, 0]), ("comparator_reward", [3, 2]), ("all", [0, 2, 3, 4])],
)
def test_pair_selection_drops_ties(selection, expected):
    policy, comparator = np.array([3.0, 9, 3, 2, 5]), np.array([0.0, 9, 4, 4, 1])
    s = OnlinePairSettings(pair_selection=selection, pairs=2)
    found = pairs.chosen_meetings(policy, comparator, s, np.random.default_rng(0)).tolist()
    assert (sorted(found) if selection == "all" else found) == expected


@pytest.mark.parametrize(
    ("mode", "shares"),
    [
        ("current", [0, 0, 0, 1]),
        ("nearest_k", [0, 1 / 2, 0, 1 / 2]),
        ("all_history", [1 / 3, 1 / 3, 0, 1 / 3]),
        ("lambda_decay", [1 / 11, 2 / 11, 0, 8 / 11]),
    ],
)
def test_replay_draws_a_round_and_then_its_pairs(mode, shares):
    s, rounds = OnlinePairSettings(replay=mode, replay_rounds=3, replay_decay=0.5), []
    for number, size in enumerate([5, 9000, 0, 4000]):
        rounds = pairs.kept_rounds([*rounds, [(number, index) for index in range(size)]], s)
    drawn = pairs.replayed(rounds, s, np.random.default_rng(0))
    counts = Counter(number for number, _ in drawn)
    assert len(drawn) == 4000 and len({pair for pair in drawn if pair[0] == 3}) == counts[3]
    np.testing.assert_allclose([counts[number] / 4000 for number in range(4)], shares, atol=0.03)


@pytest.mark.parametrize(
    ("settings", "speaks_as"),
    [
        ({"comparator": "current"}, [1, 2, 3, 4]),
        ({"comparator": "current_copy", "comparator_devices": 1}, [1, 2, 3, 4]),
        ({"comparator": "history"}, [0, 1, 2, 3]),
        ({"comparator": "history", "comparator_lag": 2}, [0, 0, 1, 2]),
        ({"comparator": "model", "comparator_model": "scratch"}, [0, 0, 0, 0]),
    ],
)
def test_each_comparator_samples_the_policy_that_it_names(settings, speaks_as):
    job = game_job("madpo_iter", round_steps=1, candidates=8, **settings)
    team, comparator, policies = (
        team_of(job),
        Comparator(job.settings, 2),
        [team_of(job) for _ in range(5)],
    )
    rng = np.random.default_rng(0)
    for agent in (agent for policy in policies[1:] for agent in policy.agents):
        agent.hold(
            jax.tree.map(lambda x: x + rng.normal(0, 0.3, x.shape).astype("f"), agent.learner)
        )

    def texts(responses):
        return [[each["texts"] for each in own] for own in responses]

    for number, expected in enumerate(speaks_as):
        for agent, now in zip(team.agents, policies[number + 1].agents, strict=True):
            agent.copy_from(now)
        found = texts(comparator.respond(team, first_step(number), PROMPTS))
        asked = list(zip(*PROMPTS, strict=True))
        each = [answer(p.agents, asked, 8, first_step(number).rng("comparator")) for p in policies]
        assert [index for index, x in enumerate(each) if texts(responses_of(x)) == found] == [
            expected
        ]
        idle = [net for name, net in team.networks.items() if name.startswith("comparator")]
        assert not any(net.base for net in idle)
        assert all(isinstance(x, np.ndarray) for net in idle for x in jax.tree.leaves(net.learner))


def test_a_fixed_comparator_has_its_own_tokenizer_and_is_freed(monkeypatch):
    letters, bases = str(load_model("scratch/16x1").params.folder), []
    job = game_job(
        "madpo_iter", comparator="model", comparator_model=letters, centralized=True, coordinator=1
    )
    team, prompts = team_of(job), Network.prompts

    def spy(self, texts, room=0):
        bases.append((weakref.ref(self.base), prompts(self, texts, room)))
        return bases[-1][1]

    monkeypatch.setattr(Network, "prompts", spy)
    found = Comparator(dataclasses.replace(job.settings, candidates=2), 2).respond(
        team, first_step(), PROMPTS
    )
    ((base, tokens),) = bases
    assert bytes(tokens[0]).decode() == joint_prompt(PROMPTS[0]) and base() is None
    assert found == [[{"texts": ["", ""], "tokens": None}] * 2] * 2


def test_an_endpoint_answers_for_each_agent_or_for_all(tmp_path, monkeypatch):
    def respond(reply, agents, prompts, **options):
        with chat_server(reply) as (url, _):
            options |= {"comparator": "api", "comparator_model": "m", "comparator_url": url}
            job = game_job("madpo_iter", {"agents": agents}, candidates=2, **options)
            found = Comparator(job.settings, agents).respond(team_of(job), first_step(), prompts)
        return [[each["texts"] for each in own] for own in found]

    assert respond(str.upper, 2, PROMPTS) == [[[x.upper() for x in own]] * 2 for own in PROMPTS]
    reply = (
        "Sure <agent_0> a </agent_0><agent_0>again</agent_0> <agent_7>x</agent_7><agent_2>cut of"
    )
    assert respond(lambda _: reply, 3, [("x", "y", "z")], centralized=True) == [
        [["a", "", "cut of"]] * 2
    ]
    assert sections(joint_prompt(["<agent_1>mine</agent_1>", "b"]), 2)["texts"] == ["...", "..."]

    monkeypatch.setenv("JMARL_API_KEY", "sk-hidden")
    with chat_server(lambda _: "north") as (url, requests):
        options = {"comparator": "api", "comparator_model": "m", "comparator_url": url}
        train_game("madpo_iter", tmp_path, 1, candidates=4, pair_prompts=4, **options)
    assert len(requests) == 32 and requests[0][0]["Authorization"] == "Bearer sk-hidden"
    assert not any(
        b"sk-hidden" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )


@pytest.mark.parametrize(
    ("algo", "least"),
    [("madpo", 0.9), ("madpo_iter", 0.9), ("marlhf", 0.4), ("marlhf_iter", 0.4)],
)
@pytest.mark.slow(every=3)
def test_each_trainer_raises_the_task_s_reward(algo, least, tmp_path):
    run = train_game(algo, tmp_path, 30, run={"evaluations": 1})
    before, after = logged(run, "eval/return")
    assert before <= 0.15 and after >= least


@pytest.mark.slow
def test_the_reward_model_ranks_pairs_of_unseen_items():
    job = game_job("marlhf", rl="iac", reward_devices=1)
    team, step = team_of(job), first_step()
    job.trainer.iterate(team, step)
    unseen = dataclasses.replace(job.task, items=job.task.held_out)
    fresh = OfflinePairs(job.settings, unseen).collect(team_of(job), first_step(7))
    model = team.networks["reward_model"]
    assert len(fresh) > 400 and model.learner.opt_state is None
    assert (margins([rlhf.contrast_of(model, fresh)], rlhf.score) > 0).mean() >= 0.85
    assert (
        step.tally.sums["sum/reward_model/accuracy"]
        >= 0.85 * step.tally.sums["count/reward_model/accuracy"]
        > 0
    )
    assert step.tally.sums["count/critic_1/loss"] == 1


def test_a_user_s_pairs_teach_and_bad_rows_are_named(tmp_path):
    path = tmp_path / "pairs.jsonl"
    write_pairs(path, jmarl.make_task("text/game").items)
    run = train_game("madpo", tmp_path / "a", 30, pairs_file=str(path))
    assert logged(run, "preference_loss")[-1] < 0.2 and run.summary["eval"]["return"][0] >= 0.5
    path.write_text(
        path.read_text() + '\n{"prompts": ["a", "b"], "chosen": ["c"], "rejected": ["d", "e"]}'
    )
    with pytest.raises(UsageError, match=r"pairs.jsonl, line 61: chosen must hold a text for each"):
        train_game("madpo", tmp_path / "b", 1, pairs_file=str(path))


@pytest.mark.parametrize("algo", ["madpo_iter", "marlhf"])
def test_a_round_of_ties_says_so_and_changes_nothing(algo, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("jmarl.llm.tasks.game._reward", lambda attempt: 0.5)
    monkeypatch.setattr("jmarl.llm.preferences.rounds.logger.warning", warnings.append)
    run = train_game(algo, tmp_path, 2, candidates=8)
    assert "every pair is a tie" in warnings[0] and logged(run, "updates")[-1] == 0
    np.testing.assert_equal(
        weights_of(run.path)[0], jax.device_get(team_of(game_job(algo)).agents[0].variables)
    )


@pytest.mark.parametrize(
    ("algo", "extra"), [("madpo_iter", {}), ("marlhf_iter", {"relabel": True, "reward_epochs": 1})]
)
def test_resuming_restores_replay_and_history(algo, extra, tmp_path, monkeypatch):
    settings = {
        "comparator": "history",
        "comparator_lag": 2,
        "replay": "lambda_decay",
        "round_steps": 2,
    }
    whole = assert_resumes(
        lambda out: train_game(algo, out, 9, candidates=16, **settings, **extra),
        tmp_path,
        monkeypatch,
        5,
    )
    drift = RunFolder(whole.path).read_log(name="drift")
    assert [row["round"] for row in drift] == [0, 1, 2, 3, 4] and (
        whole.path / "drift.png"
    ).exists()
    assert len(drift[0]["policy"]["values"]) == 320 > len(drift[0]["chosen_policy"]["values"]) > 0
    assert drift[0]["comparator"]["mean"] == pytest.approx(
        np.mean(drift[0]["comparator"]["values"])
    )
