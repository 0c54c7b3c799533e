"""Settings that take effect only beside others."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from jmarl.errors import require


def _recurrent(cfg: Any) -> bool:
    return bool({cfg.torso, getattr(cfg, "central_torso", None)} & {"gru", "mingru"})


def _rl_is(*trainers: str) -> Callable[[Any, Any], bool]:
    return lambda cfg, _: getattr(cfg, "rl", trainers[0]) in trainers


def _continuous(cfg: Any, spec: Any) -> bool:
    return type(spec.actions).__name__ == "Continuous"


# For some settings: what they need, and the test of that on the settings and the spec or task.
NEEDS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "priority_alpha priority_beta": (
        "algo.replay=prioritised",
        lambda cfg, _: cfg.replay != "uniform",
    ),
    "window sequence_width step_width attention_heads state_tokens conditioning target_return": (
        "algo.torso=starformer",
        lambda cfg, _: cfg.needs.window,
    ),
    "hidden_size": (
        "another torso; StARformer has algo.sequence_width and step_width",
        lambda cfg, _: not cfg.needs.window,
    ),
    "activation layer_norm": (
        "a torso other than StARformer",
        lambda cfg, _: not cfg.needs.window or hasattr(cfg, "critic_size"),
    ),
    "head_layers": ("algo.torso=gru or mingru", lambda cfg, _: _recurrent(cfg)),
    "agent_id": ("algo.share_parameters=true", lambda cfg, _: cfg.share_parameters),
    "action_noise target_noise target_noise_clip": ("continuous actions", _continuous),
    "entropy_share": ("discrete actions", lambda cfg, spec: not _continuous(cfg, spec)),
    "cql_samples": ("algo.penalty=global_raw", lambda cfg, _: cfg.penalty == "global_raw"),
    "penalty": ("algo.cql_weight above 0", lambda cfg, _: cfg.cql_weight),
    "gamma tau target_period": (
        "an algorithm that learns values",
        lambda cfg, _: not getattr(cfg, "supervised", False),
    ),
    "gamma": ("a task of several turns", lambda _, task: getattr(task, "turns", 2) > 1),
    "lora_alpha": ("algo.lora_rank above 0", lambda cfg, _: cfg.lora_rank),
    "kl_penalty": ("algo.kl_weight above 0", lambda cfg, _: cfg.kl_weight),
    "replay_rounds": ("algo.replay=nearest_k", lambda cfg, _: cfg.replay == "nearest_k"),
    "replay_decay": ("algo.replay=lambda_decay", lambda cfg, _: cfg.replay == "lambda_decay"),
    "comparator_lag": ("algo.comparator=history", lambda cfg, _: cfg.comparator == "history"),
    "coordinator": ("algo.centralized=true", lambda cfg, _: cfg.centralized),
    "warm_lr": ("algo.warm_steps above 0", lambda cfg, _: cfg.warm_steps),
    "reader_devices": (
        "a local reader",
        lambda cfg, _: not cfg.reader_url and cfg.reader_model != "lookup",
    ),
    "judge_devices": ("a local judge", lambda cfg, _: cfg.judge_model and not cfg.judge_url),
    "standardise": ("algo.rl=magrpo", _rl_is("magrpo")),
    "baseline": ("algo.rl=maremax", _rl_is("maremax")),
    "critic critic_model critic_devices critic_lr value_weight": (
        "algo.rl=iac or maac",
        _rl_is("iac", "maac"),
    ),
    "shared_critic": ("algo.rl=iac", _rl_is("iac")),
}


def require_effect(cfg: Any, changed: Iterable[str], task: Any, own_code: bytes = b"") -> None:
    """Refuse a `changed` setting that nothing would read. A user's baseline may read any."""
    for name in changed:
        if not re.search(rb"\b%b\b" % name.encode(), own_code):
            for needed, holds in (x for names, x in NEEDS.items() if name in names.split()):
                require(holds(cfg, task), f"algo.{name} would have no effect. It needs {needed}.")
