"""Each text task's reward on worked examples, and the reading of data."""

import csv
import json

import numpy as np
import pyarrow.parquet
import pytest
from llm_support import chat_server

from jmarl import UsageError, make_task
from jmarl.llm.tasks import programs
from jmarl.llm.tasks.base import Attempt
from jmarl.llm.tasks.house_build import house_score
from jmarl.llm.tasks.str_build import string_score
from jmarl.llm.tasks.writing import ARXIV, TLDR, writing_score


def words(start, stop):
    """Distinct words of four characters."""
    return " ".join(f"w{number:03}" for number in range(start, stop))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (words(0, 7), words(0, 20), 0),
        (words(0, 10), words(0, 10), 0.5),
        (words(0, 10), words(0, 60), 0.5),
        (words(0, 10), words(0, 10) + " " + words(0, 10), 1.5),
        (words(0, 10), words(10, 30), 2),
        (words(0, 10), words(0, 20), 2.6),
        (words(0, 20), words(19, 59), 2 + 0.6 / 59 / 0.03),
        (words(0, 10), words(0, 15), 0.5 + (74 / 49 - 1.1) / 0.5 + 0.5 * 0.2 / 0.7 + 0.6),
        (words(0, 10), words(0, 40), 2.6 - (199 / 49 - 3.2) / 1.8),
        (words(0, 10), f"However, {words(0, 20)}. For example, but", 2.6 + 0.4 * 0.45),
        (words(0, 10), f"{words(0, 20)} butter thence gift", 2.6),  # no connective is a whole word
    ],
)
def test_tldr_reward(first, second, expected):
    assert writing_score([first, second], TLDR).reward == pytest.approx(expected)


def test_arxiv_reward_wants_connectives_in_both_texts():
    first, second = words(0, 150), f"{words(100, 280)} {words(100, 140)} thus"
    expected = 2 + 0.6 * 50 / 281 / 0.23 + 0.4 * (0 + 0.4) / 2
    assert writing_score([first, second], ARXIV).reward == pytest.approx(expected)
    assert writing_score([words(0, 127), second], ARXIV).reward == 0


TEST = """
METADATA = {}
def check(candidate):
    assert True, "free"
    base = 2
    assert candidate(base) == 5
    for x in (0,):
        assert candidate(x) == 1
"""
AUX = "Sure!\n```python\nimport math\ndef aux(x):\n    return int(math.pow(x, 2))\n```\nDone: (yes"


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    path = tmp_path_factory.mktemp("coding") / "problem.jsonl"
    prompt = 'from typing import List\n\ndef f(x: int) -> List:\n    """x squared, plus 1."""\n'
    path.write_text(json.dumps({"prompt": prompt, "entry_point": "f", "test": TEST}))
    return lambda **options: make_task("text/coding", data=str(path), timeout_s=1.0, **options)


@pytest.mark.parametrize(
    ("helper", "main", "expected"),
    [
        (AUX, "def f(x) -> List:\n    return aux(x) + 1", 4),
        (
            "def aux(x):\n    return x * x + 1",
            "def f(x):\n    'Doc.'\n    y = aux(x)\n    return y",
            3,
        ),
        (AUX, "def f(x):\n    aux(x)\n    return x * x + 1", 3.5),
        (AUX, "def f(x):\n    return x * x + 1", 2.5),
        ("no idea", "def f(x): return x * x + 1", 2.1),
        (AUX, "def f(x):\n    return aux(x) * 5 // 4", 3.5),
        (AUX, "def f(x):\n    return aux(x)", 1.5),
        (AUX, "def f(x):\n    while x: pass\n    return 1", 2),
        (AUX, "def f(x):\n    raise SystemExit(0)\n    return 1", 1.5),
        (AUX, "def f(x):\n    return (x", 1),
        (AUX, "def f(x):\n    print(x)", 0.4),
        ("", "", 0),
    ],
)
def test_coding_reward(helper, main, expected, problem):
    task = problem()
    assert task.scored([Attempt(task.items[0], (), (helper, main))])[1][0, 0] == pytest.approx(
        expected
    )


def test_coding_feedback_modes_say_less_and_less(problem):
    def feedback(mode, **options):
        task = problem(feedback=mode, **options)
        attempts, _ = task.scored(
            [Attempt(task.items[0], (), (AUX, "def f(x):\n    return 1 / x"))]
        )
        return task.next_prompts(attempts)[0][1]

    assert "assert candidate(base) == 5\nAssertionError" in feedback("level_feedback")
    assert "All tests pass: no" in feedback("level_passed") and "assert" not in feedback(
        "level_passed"
    )
    assert "All checks pass: no" in feedback("passed") and "syntax" not in feedback("passed")
    assert "return 1 / x" in feedback("plain") and ": no" not in feedback("plain")
    with chat_server(lambda prompt: "Square it.") as (url, requests):
        assert "Square it." in feedback("expert_edits", expert="big", expert_url=url)
    assert "return 1 / x" in requests[0][1]["messages"][0]["content"]
    assert len(feedback("expert_edits", expert="scratch/16x1")) > len(feedback("plain"))


@pytest.mark.parametrize("seed", range(3))
def test_no_answer_breaks_a_parser(seed):
    pieces = [
        "def f(",
        "def aux(",
        "x",
        "):",
        "\n",
        "    ",
        "return ",
        "(" * 300,
        "\0",
        "import ",
        "\r",
        "'''",
    ]
    pieces += ["/fill ", "setblock ", "0 ", "-1 ", "9" * 5000, "٣ ", "stone", "air", "kill", "\\N"]
    rng, house = np.random.default_rng(seed), make_task("text/house_build").items[0]
    for _ in range(300):
        text = "".join(rng.choice(np.array(pieces, object), rng.integers(30)))
        if (main := programs.function_in(text, "f")) and (tree := programs.parsed(main)):
            assert programs.use_of_helper(tree)[0] in ("none", "wrapped", "used")
        assert -3 <= string_score("A", [text, text]).reward <= 2
        assert -0.1 <= house_score(house, [text, text], 9).reward <= 1


def test_str_build_reward():
    def placed(cells, materials):
        return "\n".join(f"/setblock {x} {y} 0 {materials[(x + y) // 2 % 2]}" for x, y in cells)

    letter = [(0, y) for y in range(5)] + [(x, 0) for x in range(1, 5)]  # an L
    even, odd = ([cell for cell in letter if sum(cell) % 2 == side] for side in (0, 1))
    perfect = [placed(even, ("stone", "glass")), placed(odd, ("minecraft:dirt", "SAND"))]
    assert string_score("L", perfect)[:2] == (2, {"coverage": 1, "iou": 1})
    assert string_score("L", ["", "hello"]).reward == -0.5
    # Two of nine cells, one of sixteen beside them, one of two pairs alike, two unused palettes.
    first = "setblock 0 0 0 stone\nsetblock 1 0 0 stone\nsetblock 2 0 0 dirt\nsetblock 9 0 0 glass"
    found = string_score("L", [first, "setblock 1 1 0 dirt\nsetblock 0 4 1 sand"]).reward
    assert found == pytest.approx(2 * 2 / 9 - 1.5 / 16 - 1 / 2 - 0.5)
    late = "setblock 0 0 0 stone\n" * 150 + "setblock 0 1 0 glass"
    assert string_score("L", [late, ""]).figures["coverage"] == 1 / 9


def test_house_build_reward():
    house = {"layers": [["SSSS", "SSSS"], ["....", "...."]], "legend": {"S": "stone"}}  # 6 each
    halves = ["/fill 0 0 0 3 0 0 stone", "fill 3 0 1 0 0 1 stone"]
    assert house_score(house, halves, 3).reward == pytest.approx(1 - 0.06)
    assert house_score(house, [halves[0] + "\n/kill @e", halves[1]], 9).reward == 1
    assert house_score(house, ["", ""], 9).reward == -0.1  # air that matches earns nothing
    assert house_score(house, ["/fill 0 0 0 3 0 1 stone", "\n".join(halves)], 9).figures == {
        "match": 0.5
    }
    edits = "/fill 0 0 0 0 0 0 air\n/fill 0 1 0 1 1 0 stone\n"
    edits += "/fill 0 0 1 4 0 1 stone\n/fill 0 0 1 0 0 1 mud"
    assert house_score(house, [halves[0], edits], 9).figures == {"match": 3 / 10}


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("scores", "coverage 0."), ("positions", "placed: 1 1 0 stone"), ("corrections", "1 1 0 air")],
)
def test_minecraft_feedback(mode, expected):
    task = make_task("text/str_build", feedback=mode)
    attempts, _ = task.scored([Attempt("L", (), ("/setblock 1 1 0 stone", ""))])
    assert all(expected in prompt for prompt in task.next_prompts(attempts)[0])


@pytest.mark.parametrize("name", ["tldr", "arxiv", "coding", "str_build", "house_build"])
def test_shipped_data_has_unseen_items_and_its_prompts_differ_by_agent(name):
    task = make_task(f"text/{name}")
    assert len(task.items) >= 8 and len(task.held_out) >= 2
    assert not any(item in task.items for item in task.held_out)
    first, second = task.first_prompts()
    assert not set(first) & set(second)
    attempts, rewards = task.scored([Attempt(task.items[0], (), ("", ""))])
    assert rewards.max() <= 0 and (task.turns == 1 or task.next_prompts(attempts))


POSTS = ['One, "two"; {three}\nfour', "Zoë\u2028said\tso", "{{ 7 * 7 }}"]


def posts_in(path):
    return make_task("text/tldr", data=str(path), held_out=0.0).items


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_tables_as_people_save_them(separator, encoding, tmp_path):
    with (tmp_path / "a.CSV").open("w", encoding=encoding, newline="") as file:
        rows = [
            [],
            ["id", " Prompt", ""],
            *([1, x.replace("\n", "\r\n"), ""] for x in POSTS),
            ["", "", ""],
        ]
        csv.writer(file, delimiter=separator).writerows(rows)
    lines = [json.dumps({"POST": post}, ensure_ascii=False) for post in POSTS]
    (tmp_path / "a.jsonl").write_bytes("\r\n\r\n".join(lines).encode(encoding))
    assert posts_in(tmp_path / "a.CSV") == posts_in(tmp_path / "a.jsonl") == POSTS


def test_parquet_and_a_dataset_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "posts").mkdir()
    for split, posts in (("train", POSTS), ("test", POSTS[::-1])):
        pyarrow.parquet.write_table(
            pyarrow.table({"prompt": posts}), tmp_path / f"posts/{split}.parquet"
        )
    assert posts_in(tmp_path / "posts/train.parquet") == posts_in(tmp_path / "posts") == POSTS
    assert posts_in(f"{tmp_path}/posts:test[:2]") == POSTS[:0:-1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"prompt": "x"}\n\n{"prompt": ', r"a.jsonl, line 3 is not valid JSON"),
        ("a.jsonl", b'{"prompt": "x"}\n{"prompt": null}', "line 2: prompt is None"),
        ("a.jsonl", b'{"prompt": "\\ud800"}', "surrogate"),
        ("a.jsonl", b'{"title": "x"}', "no column prompt"),
        ("a.jsonl", b"[1]", "not an object"),
        ("a.jsonl", b"\n", "no rows"),
        ("a.csv", b"prompt\nx, y\n", "line 2 has 2 cells"),
        ("a.csv", b'prompt\n"x\n', "line 2"),
        ("a.csv", b"prompt,Prompt\nx,y\n", "differ only in case"),
        ("a.csv", b"prompt\nZo\xeb\n", "not UTF-8"),
        ("a.parquet", b"x", "as Parquet"),
        ("a.txt", b"x", "must end in"),
    ],
)
def test_bad_data_is_reported_with_its_place(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        posts_in(tmp_path / name)
