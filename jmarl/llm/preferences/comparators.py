"""Whose responses the policy's are compared with."""

import contextlib
import re
from collections.abc import Sequence

from jmarl.errors import require
from jmarl.llm.answering import Answers, answer
from jmarl.llm.network import Network
from jmarl.llm.preferences.pairs import Response
from jmarl.llm.roles import Role, agent_roles, helper_roles, per_agent
from jmarl.llm.step import Step
from jmarl.llm.team import Team
from jmarl.settings.preferences import OnlinePairSettings

Responses = list[list[Response]]  # [item][candidate]
TAG = re.compile(r"<(/?agent_\d+)>")


class Comparator:
    def __init__(self, cfg: OnlinePairSettings, agents: int) -> None:
        kind, self.cfg, self.agents = cfg.comparator, cfg, agents
        require(
            (kind in ("model", "api")) == (cfg.comparator_model is not None),
            "algo.comparator_model goes with algo.comparator=model or api, and they need it.",
        )
        require(
            (kind == "api") == bool(cfg.comparator_url),
            "algo.comparator=api goes with a comparator_url.",
        )
        require(
            kind not in ("current", "api") or cfg.comparator_devices is None,
            f"algo.comparator={kind} has no network to place. Try algo.comparator=current_copy.",
        )
        require(
            cfg.coordinator < agents,
            f"algo.coordinator must be below {agents}, the agents' number.",
        )
        self.speakers = [cfg.coordinator] if cfg.centralized else list(range(agents))
        self.limit = cfg.max_new_tokens * (agents if cfg.centralized else 1)
        self.slots = {"current": 0, "api": 0, "history": cfg.comparator_lag}.get(kind, 1)
        if cfg.comparator_url:
            from jmarl.llm.endpoint import Endpoint  # its SDK is slow to import

            models = per_agent("comparator_model", cfg.comparator_model, len(self.speakers))
            self.endpoints = [
                Endpoint(m, cfg.comparator_url, self.limit, cfg.temperature, thinking=cfg.thinking)
                for m in models
            ]

    @property
    def roles(self) -> dict[str, Role]:
        """History has a set of snapshots for each round of its lag."""
        like = [list(agent_roles(self.cfg, self.agents).values())[agent] for agent in self.speakers]
        owns = "nothing" if self.cfg.comparator == "model" else like[0].owns
        roles: dict[str, Role] = {}
        for slot in range(self.slots):
            names = [f"comparator{slot}_{agent}" for agent in self.speakers]
            roles |= helper_roles(
                names, like, "comparator", self.cfg, owns=owns, lr=None, parked=True
            )
        return roles

    def respond(self, team: Team, step: Step, prompts: Sequence[Sequence[str]]) -> Responses:
        """For `prompts` [item][agent]. To be called once, at the start of each round."""
        cfg, agents = self.cfg, [team.agents[agent] for agent in self.speakers]
        asked = (
            [list(map(joint_prompt, prompts))]
            if cfg.centralized
            else list(zip(*prompts, strict=True))
        )
        if cfg.comparator == "api":
            repeated = ([prompt for prompt in own for _ in range(cfg.candidates)] for own in asked)
            flat = zip(
                *(ask(own) for ask, own in zip(self.endpoints, repeated, strict=True)), strict=True
            )
            found = [
                [Response(texts=list(next(flat)), tokens=None) for _ in range(cfg.candidates)]
                for _ in prompts
            ]
        else:
            slot = step.count // cfg.round_steps % max(1, self.slots)
            networks = team.named(f"comparator{slot}") or agents
            if cfg.comparator == "current_copy":
                _copy(agents, networks)
            with contextlib.ExitStack() as stack:
                for network in networks:
                    stack.enter_context(network.awake())
                answers = answer(
                    networks, asked, cfg.candidates, step.rng("comparator"), self.limit
                )
            found = responses_of(answers, own_tokens=cfg.comparator != "model")
            if cfg.comparator == "history":  # this slot is next read `comparator_lag` rounds on
                _copy(agents, networks)
        if cfg.centralized:
            return [[sections(each["texts"][0], self.agents) for each in own] for own in found]
        return found


def responses_of(answers: list[Answers], own_tokens: bool = True) -> Responses:
    return [
        [
            Response(
                texts=[sample.text for sample in joint],
                tokens=[list(sample.completion) for sample in joint] if own_tokens else None,
            )
            for joint in zip(*groups, strict=True)
        ]
        for groups in zip(*answers, strict=True)
    ]


def joint_prompt(prompts: Sequence[str]) -> str:
    escaped = (TAG.sub(r"&lt;\1&gt;", prompt) for prompt in prompts)
    tasks = "".join(f"Task of agent {index}:\n{text}\n\n" for index, text in enumerate(escaped))
    form = "\n".join(f"<agent_{index}>...</agent_{index}>" for index in range(len(prompts)))
    return f"{tasks}Do every agent's task, so that the answers fit together. Use this form:\n{form}"


def sections(text: str, agents: int) -> Response:
    """Each agent's first section, up to the next tag. A missing one is empty."""
    _, *parts = TAG.split(text)
    found = dict(reversed(list(zip(parts[::2], parts[1::2], strict=True))))
    return Response(texts=[found.get(f"agent_{i}", "").strip() for i in range(agents)], tokens=None)


def _copy(agents: list[Network], snapshots: list[Network]) -> None:
    for agent, snapshot in zip(agents, snapshots, strict=True):
        snapshot.copy_from(agent)
