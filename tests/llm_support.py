"""Small models and tasks for the tests of language models."""

import contextlib
import http.server
import json
import signal
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import jmarl
from jmarl.llm.models.config import decoder_config
from jmarl.llm.models.decoder import Decoder
from jmarl.llm.models.weights import Weights, read_json
from jmarl.llm.program import TextProgram
from jmarl.llm.step import Step, Tally
from jmarl.llm.team import Team
from jmarl.runs.folder import RunFolder
from jmarl.runs.resolve import make_job

REFERENCES = Path(__file__).with_name("llm") / "references"
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUIET = {"quiet": True, "evaluations": 0, "log_points": 10}


def tiny(name, **fields):
    """A stored model's module and variables, and the outputs of `transformers`."""
    folder = REFERENCES / name
    config = decoder_config(read_json(folder / "config.json"), name)
    params = Weights(folder, config).read(fields.get("precision", "float32"))
    return Decoder(config, **fields), {"params": params}, np.load(folder / "outputs.npz")


def logits_of(module, variables, tokens):
    tokens = np.asarray(tokens)
    causal = np.tril(np.ones((len(tokens), *tokens.shape[1:] * 2), bool))
    features = module.apply(variables, tokens, np.indices(tokens.shape)[1], causal)
    return features @ module.apply(variables, method="unembedding").T


def game_job(algo, env=None, **settings):
    return make_job(
        {"algo": {"name": algo, **settings}, "env": {"name": "text/game", **(env or {})}}
    )


def team_of(job):
    return Team(job.trainer.roles, job.models, 0)


def first_step(count=0):
    return Step(0, count, 100, Tally())


def train_game(algo, out, steps, env=None, run=None, **settings):
    options = {"settings": settings, "env_options": env, "steps": steps, "out": out}
    return jmarl.train(algo, "text/game", **options, **QUIET | (run or {}))


def logged(run, name):
    return [row[name] for row in RunFolder(run.path).read_log() if row.get(name) is not None]


@contextlib.contextmanager
def chat_server(reply):
    """A local endpoint. `reply(prompt)` gives a text, or a status and a body. Yields its URL and
    the list of requests, each with its headers and its JSON."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.headers, body))
            found = reply(body["messages"][0]["content"])
            whole = {"choices": [{"message": {"role": "assistant", "content": found}}]}
            status, data = found if isinstance(found, tuple) else (200, whole)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write(json.dumps(data).encode())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()


def stop_after(monkeypatch, iterations):
    """Make a run end as if by Ctrl-C, once it has done so many iterations or more."""
    chunk = TextProgram.chunk

    def interrupted(self, state, healthy, start, stop):
        if stop >= iterations:
            signal.raise_signal(signal.SIGINT)
        return chunk(self, state, healthy, start, stop)

    monkeypatch.setattr(TextProgram, "chunk", interrupted)


def logs_of(path):
    """Everything that a run logged, except times."""
    rows = [
        row
        for name in ("metrics", "transcripts", "drift")
        for row in RunFolder(path).read_log(name=name)
    ]
    return [
        {k: v for k, v in row.items() if not k.startswith(("seconds/", "train_s"))} for row in rows
    ]


def weights_of(path, seed=None, **options):
    return jax.device_get(
        [agent.learner.params for agent in jmarl.load_team(path, seed, **options).agents]
    )


def assert_resumes(train, tmp_path, monkeypatch, iterations):
    """`train(out)`, stopped on the way, ends exactly as it does in one go."""
    whole = train(tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, iterations)
        train(tmp_path / "parts")
    with (tmp_path / "parts" / "transcripts.jsonl").open("a") as file:
        file.write('{"torn": ')
    assert jmarl.resume(tmp_path / "parts", quiet=True).summary["eval"] == whole.summary["eval"]
    assert logs_of(tmp_path / "parts") == logs_of(whole.path)
    np.testing.assert_equal(weights_of(tmp_path / "parts"), weights_of(whole.path))
    return whole
