"""Small models and tasks for the tests of language models."""

from pathlib import Path

import numpy as np

import jmarl
from jmarl.llm.models.config import decoder_config
from jmarl.llm.models.decoder import Decoder
from jmarl.llm.models.weights import Weights, read_json
from jmarl.llm.step import Step, Tally
from jmarl.llm.team import Team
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
    return Team(job.trainer.roles, job.shelf, 0)


def first_step(count=0):
    return Step(0, count, 100, Tally())


def train_game(algo, out, steps, env=None, run=None, **settings):
    options = {"settings": settings, "env_options": env, "steps": steps, "out": out}
    return jmarl.train(algo, "text/game", **options, **QUIET | (run or {}))


def last_row(run):
    return jmarl.runs.folder.RunFolder(run.path).read_log()[-1]
