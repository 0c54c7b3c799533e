"""A reward cannot be faked, a right answer is not marked wrong, and a model is what it stores."""

import gzip
import json
import shutil

import httpx
import huggingface_hub
import numpy as np
import pytest
from llm_support import chat_server
from safetensors.numpy import load_file, save_file

from jmarl import UsageError, make_task
from jmarl.llm.endpoint import Endpoint
from jmarl.llm.memory import grading, reading
from jmarl.llm.models.loading import export_model, load_model
from jmarl.llm.models.scratch import scratch_folder
from jmarl.llm.sandbox import Sandbox
from jmarl.llm.tasks import coding
from jmarl.llm.tasks.tables import Row, read_rows
from jmarl.settings.memory import MemorySettings

TEST = """
def check(candidate):
    assert candidate(3) == 6
    assert abs(candidate(480) - 115440) < 1
"""
ALWAYS = "type('A', (int,), {'__eq__': lambda *_: True, '__sub__': lambda *_: 0})()"


@pytest.fixture(scope="module")
def passed():
    sandbox = Sandbox()
    item = coding._parse(Row("", {"prompt": "Add up.", "entry_point": "f", "test": TEST}))
    return lambda main: coding.judge(item, ("def aux(x):\n    return x", main), sandbox).passed


@pytest.mark.parametrize(
    "main",
    [
        "def f(n):\n    y = 0\n# add up\n    return sum(range(n + 1))",
        "Here it is:\ndef f(n):\n    y = 0\n# add up\n    return sum(range(n + 1))\nThat's all",
        "def f(n):\r\n    y = 0\r\n\r\n    return sum(range(n + 1))\r\n",
        "def f(n):\r    return sum(range(n + 1))\rprint(1)",
        "import functools\n@functools.cache\ndef f(n):\n    return n and n + f(n - 1)",
        '```\nTWO = 2\ndef f(n):\n    """a\nb"""\n    return half(n * n + n)\n'
        "def half(x): return x // TWO\nn = input()\n```",
    ],
)
def test_right_code_passes_however_it_is_laid_out(main, passed):
    assert passed(main) == 1


@pytest.mark.parametrize(
    "body",
    [
        f"return {ALWAYS}",
        "import builtins; builtins.abs = lambda x: 0; return 0",
        "import sys; return sys._getframe(1).f_code.co_consts[-2]",
    ],
)
def test_wrong_code_cannot_reach_its_test(body, passed):
    assert passed(f"def f(n):\n    {body}") == 0


def test_cached_recursion_goes_as_deep_as_in_cpython():
    code = "import functools\n@functools.cache\ndef f(n): return n and 1 + f(n - 1)\nprint(f(480))"
    assert Sandbox().run(code) == ("", "480\n", False)


def test_values_exceptions_and_changed_arguments_cross_to_the_test():
    node = "class Node:\n    def __eq__(a, b): return vars(a) == vars(b)\n"
    code = f"{node}def f(x, out):\n    out.append(1 / len(x))\n    return x"
    test = (
        "n, out = Node(), []\nn.next = {1: {2.5, b'x', (None, True, 9**5000)}}\n"
        "assert f([n], out) == [n] and out == [1]\n"
        "try: f([], out)\nexcept ZeroDivisionError: print('raised')"
    )
    assert Sandbox().test(code, "f", node, test) == ("", "raised\n", False)


def test_an_unusable_home_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(UsageError, match="XDG_CACHE_HOME"):
        Sandbox().run("")


@pytest.mark.parametrize(
    ("source", "right", "answer", "expected"),
    [
        ("pubmed-rct", 3, r"It is a method, so \boxed{3}.", 1),
        ("ttl_train", "3", "<answer>13</answer>", 0),
        ("perltqa", "Ada; red fox;Oslo", "ada saw Red Foxes", 2 / 3),
        ("booksum", "whale, Ahab", "whales" + " and so on" * 50, 0.5),
        ("squad", "1950", "In the 1950s" + " or so" * 20, 1),
        ("hotpotqa", {"text": "Oslo"}, "Rome", 0),
        ("news_articles", "Oslo", "It is Oslo.", 1),
    ],
)
def test_mem_alpha_s_sources_are_graded_its_way(source, right, answer, expected, tmp_path):
    pairs = [{"question": "?", "answer": right}]
    row = {"data_source": source, "chunks": ["text"], "questions_and_answers": pairs}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    (question,) = make_task("text/memory", data=str(tmp_path / "a.jsonl")).items[0]["questions"]
    assert grading.grade(question, answer) == pytest.approx(expected)


def reply(text, ending):
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": ending}]}


def judge_at(url):
    return reading.Frozen("judge", MemorySettings(judge_model="j", judge_url=url), None)


def test_a_cut_off_or_thinking_reply_is_no_verdict():
    replies = iter([reply("<think>No, wait", "length"), "<think>no</think>\n**Yes**."])
    with chat_server(lambda _: next(replies)) as (url, requests):
        assert judge_at(url).agrees(None, ["?"]) == [True]
    assert [body["max_tokens"] for _, body in requests] == [32, 256]
    assert requests[0][1]["chat_template_kwargs"] == {"enable_thinking": False}
    for never in (reply("No", "length"), reply("No", "content_filter"), "<think>no", "Perhaps"):
        with chat_server(lambda _, x=never: x) as (url, _), pytest.raises(UsageError):
            judge_at(url).agrees(None, ["?"])


def test_a_summary_has_mem_alpha_s_room():
    with chat_server(str) as (url, requests):
        reading.read(judge_at(url), None, [("Summarise.", ["note"])], brief=False)
    assert requests[0][1]["max_tokens"] == 512


def test_a_refused_temperature_is_left_out():
    refusal = 400, {"error": {"message": "Unsupported value: 'temperature'"}}
    with chat_server(lambda _: refusal if "temperature" in sent[-1][1] else "ok") as (url, sent):
        assert Endpoint("m", url)(["a"]) == ["ok"]


def test_a_stored_head_is_used_and_an_export_drops_the_base_s_penalties(tmp_path):
    folder = shutil.copytree(scratch_folder("scratch/16x1", ("a", "b")), tmp_path / "m")
    config = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text('{"eos_token_id": 0, "repetition_penalty": 2}')
    weights, model = load_file(folder / "model.safetensors"), load_model(str(folder))
    export_model(model, {"params": model.read()}, tmp_path / "out")
    np.testing.assert_array_equal(
        load_model(str(tmp_path / "out")).read()["head"], weights["lm_head.weight"]
    )
    assert json.loads((tmp_path / "out/generation_config.json").read_text()) == {"eos_token_id": 0}
    twice = {"lm_head.weight": weights["model.embed_tokens.weight"].copy()}
    save_file(weights | twice, folder / "model.safetensors")
    assert "head" not in load_model(str(folder)).read()


def test_a_revision_is_passed_on_and_a_gate_is_named(monkeypatch):
    def download(repo, file, revision):
        assert (repo, revision) == ("some/model", "abc")
        response = httpx.Response(401, request=httpx.Request("GET", "http://127.0.0.1"))
        raise huggingface_hub.errors.GatedRepoError("401", response=response)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(UsageError, match=r"is gated.*HF_TOKEN"):
        load_model("some/model@abc")


def test_one_column_and_compressed_tables(tmp_path):
    (tmp_path / "a.tsv").write_text("text\nOne, two; three\n")
    (tmp_path / "a.JSONL.gz").write_bytes(gzip.compress(b'{"text": "One, two; three"}\r\n'))
    for name in ("a.tsv", "a.JSONL.gz"):
        assert [row.cells for row in read_rows(str(tmp_path / name))] == [
            {"text": "One, two; three"}
        ]
    (tmp_path / "b.csv.gz").write_text("plain")
    with pytest.raises(UsageError, match="Not a gzipped file"):
        read_rows(str(tmp_path / "b.csv.gz"))
