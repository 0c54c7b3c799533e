"""The sandbox and the endpoint client, against files and servers made here."""

import socket
import threading
import time

import pytest
from llm_support import chat_server

from jmarl import UsageError, make_task
from jmarl.llm.endpoint import Endpoint
from jmarl.llm.sandbox import Sandbox, image


@pytest.fixture(scope="module")
def sandbox():
    return Sandbox(timeout_s=2, memory_mib=128)


def test_ordinary_programs_run_each_in_a_new_interpreter(sandbox):
    code = "import heapq, math, re, hashlib, typing\nmath.x = 1\nprint(math.isqrt(17))"
    assert sandbox.run(code) == ("", "4\n", False)
    assert sandbox.run("import math; math.x").error.startswith("AttributeError")
    assert sandbox.run("import numpy").error.startswith("ModuleNotFoundError")


def test_it_has_no_files_environment_network_or_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    sandbox, secret = Sandbox(), tmp_path / "secret"
    secret.write_text("hidden")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for code in (
            f"print(open({str(secret)!r}).read())",
            f"open({str(tmp_path / 'new')!r}, 'w').write('x')",
            f"import os; os.remove({str(secret)!r})",
            "import os; print(os.environ['SECRET'])",
            f"import socket; socket.create_connection({server.getsockname()})",
            f"import os; os.system('touch {tmp_path}/new')",
            "import os; os.fork()",
        ):
            outcome = sandbox.run(code)
            assert outcome.error and "hidden" not in outcome.output, code
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert list(tmp_path.iterdir()) == [secret]
    assert "/" not in sandbox.run("import os; print(dict(os.environ).get('HOME'))").output


def test_time_memory_and_output_are_limited(sandbox):
    assert sandbox.run("while True:\n  try: pass\n  except BaseException: pass").timed_out
    assert sandbox.run("import time; time.sleep(60)").error
    assert sandbox.run("x = bytearray(2**27)").error.startswith("MemoryError")
    assert not sandbox.run("x = bytearray(2**25)").error
    assert len(sandbox.run("print('x' * 10**6)").output) == 4096
    assert sandbox.run("print('\\ud800')").output in ("", "?\n")
    assert sandbox.run("print(1)").output == "1\n"


def test_without_the_sandbox_coding_is_refused(monkeypatch):
    monkeypatch.setattr(image, "TOOLS", ("no-such-package",))
    with pytest.raises(UsageError, match="pip install wasmtime componentize-py"):
        make_task("text/coding")


def test_requests_run_together_and_answers_keep_their_order(monkeypatch):
    monkeypatch.setenv("JMARL_API_KEY", "sk-mine")
    together = threading.Barrier(3, timeout=20)
    with chat_server(lambda prompt: (together.wait(), prompt.upper())[1]) as (url, requests):
        assert Endpoint("m", url, 7, 0.5, concurrency=3)(list("abcdef")) == list("ABCDEF")
    headers, body = requests[0]
    assert headers["Authorization"] == "Bearer sk-mine"
    assert (body["model"], body["max_tokens"], body["temperature"]) == ("m", 7, 0.5)


def test_openai_s_key_goes_to_no_other_host(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    with chat_server(str) as (url, requests):
        Endpoint("m", url)(["a"])
    assert "private" not in str(requests[0][0])


def test_retries_are_bounded_and_a_failure_is_an_error_without_the_key(monkeypatch):
    monkeypatch.setenv("JMARL_API_KEY", "sk-mine")
    replies = iter([(500, {}), (429, {}), "at last"])
    with chat_server(lambda _: next(replies)) as (url, _):
        assert Endpoint("m", url, retries=2)(["a"]) == ["at last"]
    for status, message, tries in ((503, "503", 3), (401, r"bad key \[key\]", 1)):
        with chat_server(lambda _, s=status: (s, {"error": "bad key sk-mine"})) as (url, requests):
            with pytest.raises(UsageError, match=message) as caught:
                Endpoint("m", url, retries=2)(["a"])
            assert len(requests) == tries and caught.value.__context__ is None


@pytest.mark.parametrize(
    "reply", [lambda _: None, lambda _: (200, {"choices": []}), lambda _: time.sleep(1)]
)
def test_an_empty_or_late_reply_is_an_error(reply):
    with chat_server(reply) as (url, _), pytest.raises(UsageError, match="failed"):
        Endpoint("m", url, timeout_s=0.3, retries=0)(["a"])


@pytest.mark.parametrize(
    "url", ["http://u:secret@127.0.0.1/v1", "http://127.0.0.1/?key=secret", "x"]
)
def test_a_url_that_holds_a_key_or_is_none_is_refused(url):
    with pytest.raises(UsageError, match="URL") as caught:
        Endpoint("m", url)
    assert "secret" not in str(caught.value)
