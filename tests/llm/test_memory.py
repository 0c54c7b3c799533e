"""The memory, its tools and rewards, and the agent that learns to use them."""

import json

import numpy as np
import pyarrow.parquet
import pytest
from llm_support import assert_resumes, chat_server, first_step, logged, team_of

import jmarl
from jmarl import UsageError
from jmarl.cli.overrides import compose
from jmarl.llm.memory import grading, reading, tools
from jmarl.llm.memory.keeper import Keeper, fresh
from jmarl.llm.memory.store import CORE, KINDS, Memory
from jmarl.llm.memory.tools import DELETE, INSERT, UPDATE, written
from jmarl.llm.network import Network
from jmarl.llm.packing import Sample
from jmarl.llm.tasks.streams import fact_stream
from jmarl.runs.api import train_job
from jmarl.runs.resolve import make_job
from jmarl.updates.text import dual_clip_loss

FACTS, EVENTS = KINDS


def memory_job(*words):
    return make_job(compose(["experiment=memory_scratch", *words])[0])


def run_calls(memory, *calls, chunk=""):
    view = tools.view_of(memory, chunk, 5, 5, False)
    return [
        call.succeeded
        for call in tools.execute("\n".join(calls), memory, view, lambda x: len(x) < 20)
    ]


def test_tools_edit_the_memory_in_order():
    memory = Memory()
    inserts = [written(INSERT, memory_type=FACTS, content=text) for text in ("a", "b", "c", "a")]
    assert run_calls(memory, *inserts) == [True, True, True, False]
    edits = [
        written(UPDATE, memory_type=FACTS, new_content="z", memory_id="3"),  # the newest is 1
        written(DELETE, memory_type=FACTS, memory_id="1"),
        written(DELETE, memory_type=FACTS, memory_id="1"),
        written(UPDATE, memory_type=CORE, new_content="core"),
        "✿FUNCTION✿: new_memory_insert\n✿ARGS✿: {'memory_type': 'episodic_memory', 'content': 'e',",
    ]
    assert run_calls(memory, *edits) == [True, True, False, True, True]
    assert memory.texts() == ["core", "b", "z", "e"]
    assert run_calls(memory, written(DELETE, memory_type=CORE)) == [True] and memory.core == ""


@pytest.mark.parametrize(
    "call",
    [
        written("memory_search", memory_type=FACTS, content="x"),
        written(INSERT, memory_type="other", content="x"),
        written(INSERT, memory_type=CORE, content="x"),
        written(INSERT, memory_type=FACTS, content=" "),
        written(INSERT, memory_type=[FACTS], content={"a": 1}),
        written(UPDATE, memory_type=CORE, new_content="x" * 20),
        written(UPDATE, memory_type=FACTS, new_content="x"),
        written(DELETE, memory_type=FACTS, memory_id="0"),
        written(DELETE, memory_type=EVENTS, memory_id="1"),
        "✿FUNCTION✿: memory_delete",
        "✿FUNCTION✿: memory_delete ✿ARGS✿: " + "[" * 5000,
    ],
)
def test_a_bad_call_fails_and_changes_nothing(call):
    memory = Memory()
    memory.lists[FACTS].insert("kept")
    assert run_calls(memory, call) == [False] and memory.texts() == ["", "kept"]


def test_mangled_calls_never_raise():
    rng = np.random.default_rng(0)
    good = written(INSERT, memory_type=FACTS, content="é \\ud800 x").replace("\\\\", "\\")
    good += written(UPDATE, memory_type=FACTS, new_content="y z", memory_id="1")
    outcomes = []
    for _ in range(500):
        memory = Memory()
        memory.lists[FACTS].insert("old")
        outcomes += run_calls(memory, "".join(c for c in good if rng.random() > 0.02))
        "".join(memory.texts()).encode()
    assert 0.1 < np.mean(outcomes) < 0.9


def test_old_entries_stay_editable_and_prompts_stay_small():
    memory = Memory()
    for number in range(5000):
        memory.lists[FACTS].insert(f"The code of agent{number} is {number % 7}.")
    view = tools.view_of(memory, "The code of agent12 has changed.", 5, 5, False)
    assert (
        'semantic_memory 1: "The code of agent12 is 5."' in view.prompt
        and len(view.ids[FACTS]) <= 10
    )
    assert run_calls(memory, written(DELETE, memory_type=FACTS, memory_id=1), chunk="agent12") == [
        True
    ]
    assert 12 not in memory.lists[FACTS].texts


def test_retrieval_gives_the_core_and_the_best_entries_oldest_first():
    memory, s = Memory(), memory_job("algo.retrieved=2").settings
    memory.core = "core"
    for text in ("Ada has a cat", "Ben has a dog", "it rains", "Ada has a big old cat", "cat"):
        memory.lists[FACTS].insert(text)
    found = reading.retrieve(memory, ["Ada's cat?", "snow", "?"], s)
    assert found == [["core", "Ada has a cat", "Ada has a big old cat"], ["core"], ["core"]]


@pytest.mark.parametrize(
    ("scoring", "answer", "expected"),
    [
        ("mention", "It is NEW york.", 1),
        ("mention", "New Yorker", 0),
        ("mention", "New York or Rome", 0),
        ("mention", "new york" + " or so" * 11, 0.5),
        ("label", "New York.", 1),
        ("label", "in New York", 0),
        ("keywords", "Oslo, or Rome", 0.5),
    ],
)
def test_grades(scoring, answer, expected):
    question = {"answers": ["New York", "Oslo"], "scoring": scoring, "rivals": ["Rome"]}
    assert grading.grade(question, answer) == expected


def scripted_rewards(job):
    stream = {"chunks": ["Ada Oslo . Ben Rome .", "Ben Lima .", "dull", "dull ."]}
    stream["questions"] = [
        {"question": name, "answers": [city], "scoring": "mention", "rivals": []}
        for name, city in (("Ada", "Oslo"), ("Ben", "Lima"))
    ]
    notes = [written(INSERT, memory_type=FACTS, content=x) for x in ("Ada is Oslo", "Ben Rome", "")]
    texts = iter(
        ["\n".join(notes), written(DELETE, memory_type=FACTS, memory_id="1"), "Done.", "hello"]
    )
    keeper, team, tally = Keeper(job.settings), team_of(job), first_step().tally
    rollouts = keeper.roll_out(team, fresh([stream]), lambda *_: [Sample((), (), next(texts))])
    return keeper.rewards(team, [stream], rollouts, tally)[0], tally.sums


def test_the_four_reward_terms():
    rewards, sums = scripted_rewards(memory_job())
    shared = 0.5 + 0.05 * (1 - 3 / 12)
    np.testing.assert_allclose(rewards, shared + np.array([2 / 3 + 0.1 / 3, 1.1, 1.1, 0]))
    found = [sums[f"sum/{x}"] for x in ("accuracy", "compression", "valid_calls", "fitting_calls")]
    np.testing.assert_allclose(found, [0.5, 0.75, 2 + 2 / 3, 2 + 1 / 3])


def test_reader_and_judge_at_an_endpoint():
    def job(url):
        return memory_job(
            *(
                f"algo.{x}"
                for x in (
                    "reader_model=r",
                    "judge_model=j",
                    f"reader_url={url}",
                    f"judge_url={url}",
                )
            )
        )

    with chat_server(lambda prompt: "Yes, Lima or Oslo") as (url, requests):
        _, sums = scripted_rewards(job(url))
    assert sums["sum/accuracy"] == 1 and sums["sum/fitting_calls"] == pytest.approx(2 + 2 / 3)
    asked = [body["messages"][0]["content"] for _, body in requests if body["model"] == "r"]
    assert sum("Ada is Oslo" in x for x in asked) == 1 and not any("Lima" in x for x in asked)
    with chat_server(lambda _: (400, {})) as (url, _), pytest.raises(UsageError, match="failed"):
        scripted_rewards(job(url))


def test_the_clipped_loss_by_hand():
    ratio, advantage = np.array([1.0, 2, 0.5, 0.5, 2, 9]), np.array([1.0, 1, 1, -1, -1, -1])
    found = dual_clip_loss(np.log(ratio), advantage, 0.2, 3.0)
    np.testing.assert_allclose(found, [-1, -1.2, -0.5, 0.8, 2, 3], rtol=1e-6)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("per_chunk", np.array([-1, 0, 1, 0]) / 2**0.5),
        ("pooled", np.array([-3, 2, -1, 2]) / 6**0.5),
    ],
)
def test_advantages_are_grouped_and_the_loss_is_a_mean_over_tokens(groups, expected, monkeypatch):
    job = memory_job(
        f"algo.groups={groups}",
        "algo.warm_steps=0",
        "algo.prompts=1",
        "algo.group_size=2",
        "env.chunks=2",
    )
    monkeypatch.setattr(Keeper, "rewards", lambda *_: list(np.array([[0.0, 5], [2, 5]])))
    update, seen, step = Network.update, {}, first_step()
    monkeypatch.setattr(
        Network, "update", lambda *x, **data: (seen.update(data), update(*x, **data))
    )
    job.trainer.iterate(team_of(job), step)
    np.testing.assert_allclose(sorted(own[0] for own in seen["advantage"]), sorted(expected))
    # The first ratio is 1, and the reference is the agent.
    assert step.tally.sums["sum/agent_0/loss"] == pytest.approx(
        -np.concatenate(seen["advantage"]).mean(), abs=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_generated_answer_is_the_last_true_statement(seed):
    stream = fact_stream(np.random.default_rng(seed), 20, 3)
    text = " ".join(stream["chunks"])
    assert len(stream["chunks"]) == 20 and text.count(".") == 60 and "Falsely" in text
    for question in stream["questions"]:
        subject = question["question"].removeprefix("What is the ").removesuffix("?")
        assert text.rpartition(f"The {subject} is ")[2].partition(".")[0] == question["answers"][0]


def test_mem_alpha_s_parquet(tmp_path):
    def task(answers):
        rows = {
            "data_source": ["squad", "booksum", "pubmed-rct", "lme_train"],
            "chunks": ['["a", "b"]'] * 4,
        }
        rows["questions_and_answers"] = [
            json.dumps([{"question": "q", "answer": x}]) for x in answers
        ]
        pyarrow.parquet.write_table(pyarrow.table(rows), tmp_path / "a.parquet")
        return jmarl.make_task("text/memory", data=str(tmp_path / "a.parquet"), held_out=0.0)

    found = [item["questions"][0] for item in task([["x", "y"], "x, y", 3, "x"]).items]
    assert [q["scoring"] for q in found] == ["substring", "keywords", "label", "judge"]
    assert [len(q["answers"]) for q in found] == [1, 2, 1, 1]  # SQuAD: only the first
    with pytest.raises(UsageError, match="judge_model"):
        memory_job(f"env.data={tmp_path / 'a.parquet'}", "env.held_out=0")
    with pytest.raises(UsageError, match=r"a.parquet, row 2, question 1: the answer has no words"):
        task(["x", None, 3, "x"])


@pytest.mark.slow
def test_a_run_with_a_local_reader_resumes_exactly(tmp_path, monkeypatch):
    words = "steps=4 algo.warm_steps=2 algo.prompts=2 algo.group_size=2 env.chunks=2 env.streams=20"
    job = memory_job(
        *words.split(), "evaluations=0", "algo.reader_model=null", "algo.answer_tokens=32"
    )
    assert_resumes(lambda out: train_job(job, out, True), tmp_path, monkeypatch, 3)


@pytest.mark.slow
def test_grpo_beats_the_warm_start_and_the_agent_works_from_python(tmp_path):
    run = train_job(
        memory_job("steps=250", "evaluations=5", "log_points=5"), tmp_path / "run", True
    )
    start, *_, warm, trained = logged(run, "eval/accuracy")
    assert start == 0 and warm > 0.5 and trained > warm + 0.15

    agent = jmarl.load_memory_agent(run.path)
    agent.feed("The pet of Ada is cat. The pet of Ada is goat. Falsely, the pet of Ada is dog.")
    agent.memory.save(tmp_path / "memory.json")
    agent.memory = Memory()
    assert agent.ask("What is the pet of Ada?") == ""
    agent.memory = Memory.load(tmp_path / "memory.json")
    assert "goat" in agent.ask("What is the pet of Ada?")
    (tmp_path / "memory.json").write_text('{"format": 1, "core_memory": 3}')
    with pytest.raises(UsageError, match="needs a text"):
        Memory.load(tmp_path / "memory.json")
