"""`check_env`: does an environment keep the promises of its interface and its spec?"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.base import Env, Observation, Outcome, State
from jmarl.envs.spec import ActionSpace, Continuous, Discrete, EnvSpec, MultiDiscrete, size_mask
from jmarl.errors import UsageError, require

Shape = tuple[int, ...]


def check_env(env: Env, num_envs: int = 8, seed: int = 0) -> None:
    """Play `num_envs` random episodes, and raise `UsageError` at the first fault."""
    require(num_envs >= 2, f"num_envs must be at least 2, not {num_envs}.")
    require(isinstance(getattr(env, "spec", None), EnvSpec), "env.spec must be an EnvSpec.")
    _check_spec(env.spec)
    require(not env.doubts, " ".join(env.doubts))
    stack = jax.vmap(lambda state: state, None, env.batch_axis, axis_size=num_envs)
    stacked = jax.eval_shape(stack, check_shapes(env))
    batch = check_shapes(env, num_envs)
    _check_same_types("initial_batch", batch, stacked, "by initial and batch_axis")
    _check_episodes(env, num_envs, seed)


def _check_episodes(env: Env, num_envs: int, seed: int) -> None:
    spec, rng = env.spec, np.random.default_rng(seed)
    keys = jax.random.split(jax.random.key(seed), spec.max_steps + 1)

    def reset(key: Array) -> tuple[State, Observation]:
        states = env.initial_batch(key, num_envs)
        return states, env.observe_batch(states)

    def step(key: Array, states: State, actions: Array) -> tuple[State, Observation, Outcome]:
        states, outcome = env.advance_batch(key, states, actions)
        return states, env.observe_batch(states), outcome

    states, seen = _compile_repeatable("initial", reset, keys[0])(keys[0])
    running = np.ones(num_envs, bool)
    _check_observation(spec, _rows(seen, running))
    actions = random_actions(spec.actions, seen.legal, rng)
    step = _compile_repeatable("advance", step, keys[0], states, actions)
    check_batch = _batch_checker(env)
    for count in range(1, spec.max_steps + 1):
        actions = random_actions(spec.actions, seen.legal, rng)
        before, (states, seen, outcome) = states, step(keys[count], states, actions)
        _check_observation(spec, _rows(seen, running))
        _check_outcome(spec, _rows(outcome, running), count)
        check_batch(keys[count], before, actions, running)
        running &= ~(np.asarray(outcome.terminated) | np.asarray(outcome.truncated))
        if not running.any():
            return
    raise UsageError(f"spec.max_steps is {spec.max_steps}, but an episode had not ended by then.")


def check_shapes(env: Env, num_envs: int | None = None) -> State:
    """Trace the single methods, or with `num_envs` the batch ones. Returns the state's shapes."""
    suffix, lead = ("", ()) if num_envs is None else ("_batch", (num_envs,))

    def trace(method: str, *arguments: Any, static: Shape = ()) -> Any:
        try:
            return jax.eval_shape(lambda *a: getattr(env, method)(*a, *static), *arguments)
        except Exception as error:
            raise UsageError(f"{method} must work under jax.jit and jax.vmap: {error}") from error

    initial, observe, advance = (name + suffix for name in ("initial", "observe", "advance"))
    key = jax.eval_shape(jax.random.key, 0)
    state = trace(initial, key, static=lead)
    _check_fields(observe, trace(observe, state), Observation, env.spec, lead)
    result = trace(advance, key, state, _action_type(env.spec, lead))
    require(type(result) is tuple and len(result) == 2, f"{advance} must give (state, Outcome).")
    _check_fields(advance, result[1], Outcome, env.spec, lead)
    _check_same_types(advance, result[0], state, "as it was given")
    return state


def info_names(env: Env) -> tuple[str, ...]:
    """The keys of `Outcome.info`."""

    def info(key: Array, actions: Array) -> Any:
        return env.advance_batch(key, env.initial_batch(key, 1), actions)[1].info

    return tuple(jax.eval_shape(info, jax.random.key(0), _action_type(env.spec, (1,))) or ())


def random_actions(space: ActionSpace, legal: Any, rng: np.random.Generator) -> np.ndarray:
    """Uniform over the actions that `legal` [..., agent, width] allows."""
    draws = rng.random(legal.shape)
    if isinstance(space, Continuous):
        low, high = np.array(space.low), np.array(space.high)
        return (low + draws * (high - low)).astype(np.float32) * np.asarray(legal)
    choices = [part.argmax(-1) for part in _components(space, draws + np.asarray(legal))]
    return (choices[0] if isinstance(space, Discrete) else np.stack(choices, -1)).astype(np.int32)


def _action_type(spec: EnvSpec, lead: Shape) -> jax.ShapeDtypeStruct:
    legal = np.ones((*lead, spec.num_agents, spec.actions.width), bool)
    action = random_actions(spec.actions, legal, np.random.default_rng(0))
    return jax.ShapeDtypeStruct(action.shape, action.dtype)


def _components(space: Discrete | MultiDiscrete, x: Any) -> list[np.ndarray]:
    return np.split(x, np.cumsum(space.components)[:-1], axis=-1)


def _check_spec(spec: EnvSpec) -> None:
    space, count = spec.actions, spec.num_agents
    require(0 < count == len(set(spec.agents)), "spec.agents must be distinct names, at least one.")
    require(spec.max_steps >= 1, f"spec.max_steps must be at least 1, not {spec.max_steps}.")
    require(
        isinstance(space, ActionSpace),
        "spec.actions must be Discrete, MultiDiscrete or Continuous.",
    )
    lengths: dict[str, tuple[Any, int]] = {
        "actions.sizes": (getattr(space, "sizes", None), count),
        "teams": (spec.teams, count),
        "state_scale": (spec.state_scale, spec.state_size or count * spec.obs_size),
    }
    if isinstance(space, Continuous):
        lengths["actions.low"] = (space.low, space.width)
        lengths["actions.high"] = (space.high, space.width)
    for field, (value, length) in lengths.items():
        require(
            np.shape(value) in ((), (length,)),
            f"spec.{field} must have {length} entries, not {np.size(value)}.",
        )
    if isinstance(space, Continuous):
        span = np.subtract(space.high, space.low)
        require(np.all((span > 0) & (span < np.inf)), "spec.actions needs finite low < high.")
    require(min(spec.state_scale or [1]) > 0, "spec.state_scale must be positive.")
    require(
        spec.grid_shape is None or math.prod(spec.grid_shape) == spec.obs_size,
        f"spec.grid_shape {spec.grid_shape} must hold obs_size = {spec.obs_size} features.",
    )
    require(
        spec.cooperative or not spec.shared_reward,
        "spec.shared_reward must be false where spec.teams oppose each other.",
    )


def _describe(x: Any) -> str:
    return f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else repr(x)


def _check_fields(method: str, value: Any, kind: type, spec: EnvSpec, lead: Shape) -> None:
    require(
        isinstance(value, kind),
        f"{method} must give an {kind.__name__}, not {type(value).__name__}.",
    )

    def array(dtype: str, *shape: int) -> str:
        return f"{dtype}{[*lead, *shape]}"

    expected = {
        "obs": array("float32", spec.num_agents, spec.obs_size),
        "legal": array("bool", spec.num_agents, spec.actions.width),
        "alive": array("bool", spec.num_agents),
        "state": "None" if spec.state_size is None else array("float32", spec.state_size),
        "reward": array("float32", spec.num_agents),
    }
    fields = value._asdict()
    info = fields.pop("info", None) or {}
    require(
        isinstance(info, dict) and all(isinstance(name, str) for name in info),
        f"Outcome.info from {method} must be a dict of numbers by name.",
    )
    for name, x in info.items():
        require(
            getattr(x, "shape", None) == lead,
            f"Outcome.info[{name!r}] from {method} must be one number, not {_describe(x)}.",
        )
    expected["shaping"] = "None" if fields.get("shaping") is None else expected["reward"]
    for field, actual in fields.items():
        wanted = expected.get(field, array("bool"))
        require(
            _describe(actual) == wanted,
            f"{kind.__name__}.{field} from {method} must be {wanted}, not {_describe(actual)}.",
        )


def _check_same_types(method: str, actual: State, expected: State, reason: str) -> None:
    found: object = jax.tree.structure(actual)
    wanted: object = jax.tree.structure(expected)
    require(found == wanted, f"The state from {method} must be {wanted} {reason}, not {found}.")
    for (path, a), b in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        require(
            _describe(a) == _describe(b),
            f"state{jax.tree_util.keystr(path)} from {method} must be {_describe(b)} {reason}, "
            f"not {_describe(a)}.",
        )


def _rows(batch: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda x: np.asarray(x)[rows], batch)


def _finite(x: Any) -> bool:
    return bool(np.isfinite(x).all())


def _check_observation(spec: EnvSpec, seen: Observation) -> None:
    require(_finite(seen.obs), "Observation.obs must be finite.")
    require(seen.state is None or _finite(seen.state), "Observation.state must be finite.")
    low, high = np.float32(spec.obs_bounds[0]), np.float32(spec.obs_bounds[1])
    require(
        low <= seen.obs.min() and seen.obs.max() <= high,
        f"Observation.obs must lie within spec.obs_bounds {spec.obs_bounds}, "
        f"but spans {seen.obs.min():g} to {seen.obs.max():g}.",
    )
    space = spec.actions
    if isinstance(space, Continuous):
        require(
            (seen.legal == size_mask(space.sizes)).all(),
            f"Observation.legal must mark exactly each agent's dimensions, {space.sizes}.",
        )
        return
    require(
        all(part.any(-1).all() for part in _components(space, seen.legal)),
        "Observation.legal must leave every agent, even a dead one, at least one action.",
    )
    if isinstance(space, Discrete):
        require(
            not (seen.legal & ~size_mask(space.sizes)).any(),
            f"Observation.legal must be false beyond each agent's own actions, {space.sizes}.",
        )


def _check_outcome(spec: EnvSpec, outcome: Outcome, count: int) -> None:
    reward, terminated, truncated, won, _, shaping = outcome
    require(shaping is None or _finite(shaping), "Outcome.shaping must be finite.")
    ended = terminated | truncated
    require(_finite(reward), "Outcome.reward must be finite.")
    require(
        not spec.shared_reward or np.allclose(reward, reward[:, :1]),
        "spec.shared_reward is true, so Outcome.reward must be the same for every agent.",
    )
    require(
        not (terminated & truncated).any(),
        "Outcome.terminated and Outcome.truncated must never both be true.",
    )
    require(spec.has_wins or not won.any(), "Outcome.won was true, so spec.has_wins must be.")
    require(not (won & ~ended).any(), "Outcome.won must be true only on an episode's last step.")
    require(
        not (spec.fixed_length and count < spec.max_steps and ended.any()),
        f"spec.fixed_length promises {spec.max_steps} steps, but an episode ended after {count}.",
    )


def _require_close(actual: Any, expected: Any, message: str) -> None:
    for (path, a), b in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        close = np.allclose(
            _without_keys(a), _without_keys(b), rtol=1e-3, atol=1e-3, equal_nan=True
        )
        require(close, f"{message}, but {jax.tree_util.keystr(path).lstrip('.')} differs.")


def _compile_repeatable(method: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Randomness from outside JAX is frozen into each trace, so it takes two to show."""
    first, second = (jax.jit(lambda *a: function(*a)).lower(*arguments) for _ in range(2))
    compiled = first.compile()
    again = compiled if first.as_text() == second.as_text() else second.compile()
    message = f"{method} and observe must give the same result for the same key"
    _require_close(compiled(*arguments), again(*arguments), message)
    return compiled


class _Step(NamedTuple):
    state: State
    outcome: Outcome


def _batch_checker(env: Env) -> Callable[[Array, State, np.ndarray, np.ndarray], None]:
    """A check of hand-written batch methods against the single ones, in the running episodes."""
    if all(getattr(type(env), m) is getattr(Env, m) for m in ("advance_batch", "observe_batch")):
        return lambda key, states, actions, running: None

    def envs_first(states: State) -> State:
        return jax.tree.map(lambda x: jnp.moveaxis(x, env.batch_axis, 0), states)

    @jax.jit
    def both_ways(key: Array, states: State, actions: Array) -> dict[str, tuple[Any, Any]]:
        singles = envs_first(states)
        pairs: dict[str, tuple[Any, Any]] = {
            "observe": (env.observe_batch(states), jax.vmap(env.observe)(singles))
        }
        # A batch may divide its key as it likes, so random steps cannot be compared.
        if not _uses_key(env.advance, key, *jax.tree.map(lambda x: x[0], (singles, actions))):
            states, outcome = env.advance_batch(key, states, actions)
            single = jax.vmap(env.advance, (None, 0, 0))(key, singles, actions)
            pairs["advance"] = _Step(envs_first(states), outcome), _Step(*single)
        return jax.tree.map(_without_keys, pairs)

    def check(key: Array, states: State, actions: np.ndarray, running: np.ndarray) -> None:
        for method, (batch, single) in _rows(both_ways(key, states, actions), running).items():
            _require_close(batch, single, f"{method}_batch must agree with {method}")

    return check


def _uses_key(function: Callable[..., Any], key: Array, *arguments: Any) -> bool:
    jaxpr = jax.make_jaxpr(function)(key, *arguments).jaxpr
    operands = [*jaxpr.outvars, *(operand for eqn in jaxpr.eqns for operand in eqn.invars)]
    return any(operand is jaxpr.invars[0] for operand in operands)


def _without_keys(x: Array) -> Array:
    return jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x
