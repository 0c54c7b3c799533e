"""A job's compiled functions, each over all of its seeds."""

import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from jmarl.kernels.backend import platform, tracing_for
from jmarl.loops.trainer import TrainState
from jmarl.machine import cores
from jmarl.runs import checkpoints, devices, hosts
from jmarl.runs.job import Job
from jmarl.updates.learner import Metrics

INIT, TRAIN, EVALUATE, COLLECT = range(4)  # a seed's independent random streams


class Lane(NamedTuple):
    """What differs along the vmapped axis."""

    seed: Any
    varied: dict[str, Any]  # a sweep's settings

    def settings(self, shared: Any) -> Any:
        return dataclasses.replace(shared, **self.varied)


class Program:
    """Seeds, numeric hyperparameters and run lengths are arguments, so new ones reuse it."""

    def __init__(self, job: Job) -> None:
        self.job = job
        devices.enable_compilation_cache()
        self.lanes, per_seed = job.run.seeds * max(1, len(job.points)), job.run.devices_per_seed
        devices.split_cpu(self.lanes, per_seed)
        self.mesh = devices.seed_mesh(self.lanes, per_seed)
        self.settings = jax.tree.map(
            lambda x: np.float32(x) if isinstance(x, float) else np.int32(x), job.settings
        )
        self.compile_s = 0.0  # tracing included
        self._compiled: dict[str, Any] = {}

    @property
    def by_seed(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(devices.SEED_AXIS))

    @cached_property
    def seeds(self) -> Lane:
        job, points = self.job, [vars(point) for point in self.job.points]
        names = [k for k, v in vars(job.settings).items() if any(own[k] != v for own in points)]
        varied = {k: np.float32([own[k] for own in points]).repeat(job.run.seeds) for k in names}  # type: ignore[arg-type]
        return self.place(Lane(np.array(job.seeds, np.uint32), varied))

    @cached_property
    def shapes(self) -> TrainState:
        """The state of all seeds, as shapes and dtypes."""
        began = time.perf_counter()
        shapes = self._init.trace(self.seeds, self.settings).out_info
        self.compile_s += time.perf_counter() - began
        return jax.tree.map(lambda x: self._per_seed(x.dtype, x.shape[1:]), shapes)

    def check(self) -> None:
        """Refuse a job that exceeds the free memory: at once if its sizes show it, or compiled."""
        self.check_sizes()
        run = self.job.run
        self.compile("init", "chunk", *["evaluate"] * bool(run.evaluations or run.eval_episodes))
        scratch = max(map(devices.working_bytes, self._compiled.values()))
        needed = devices.size_in_bytes(self.shapes) + scratch * self.mesh.shape[devices.SEED_AXIS]
        remedy = "seeds, algo.hidden_size, or the environments or batch of an update"
        devices.require_memory(self.mesh, needed, "The compiled program", self._or_narrow(remedy))

    def check_sizes(self) -> None:
        """Against lower bounds, the first of them before tracing, which fails on absurd sizes."""
        spec, trainer = self.job.spec, self.job.trainer

        def require(needed: float, what: str, setting: str) -> None:
            remedy = self._or_narrow(f"algo.{setting} or seeds")
            devices.require_memory(self.mesh, int(needed), what, remedy)

        step_bytes = 2 * self.lanes * spec.num_agents * spec.obs_size
        require(step_bytes * trainer.steps_per_iteration, "One rollout", "num_envs")
        require(step_bytes * trainer.steps_per_batch, "One batch", "batch_size")
        require(4 * self.lanes * self.job.settings.hidden_size, "The networks", "hidden_size")
        replay, total = (devices.size_in_bytes(x) for x in (self.shapes.buffer, self.shapes))
        if 2 * replay > total:
            require(total, f"Replay for {self.lanes} seed(s)", "replay_steps")
        require(total, "The networks", "hidden_size")

    def _or_narrow(self, remedy: str) -> str:
        return remedy + ", or set profile=narrow" * (self.job.run.profile == "wide")

    def describe(self) -> str:
        replay = devices.size_in_bytes(self.shapes.buffer)
        return f", {replay / 2**20:,.0f} MiB of replay" if replay else ""

    def start(self, saved: Path | None, finished: bool, evaluates: bool) -> TrainState:
        """The state in the checkpoint `saved`, or a new one, with all that is needed compiled."""
        state = None
        if saved:
            parts = self.parts(self.shapes, finished).items()
            found = {name: checkpoints.read_part(saved, name, like) for name, like in parts}
            state = self.place(TrainState._make(map(found.get, TrainState._fields)))
        env = self.job.trainer.env
        if state and state.players and env and not env.follows_its_state():
            self.compile("init")
            state = state._replace(players=self.init().players)
        self.compile(*["init"] * (not saved), "chunk", *["evaluate"] * evaluates)
        return state or jax.block_until_ready(self.init())

    def read_learner(self, saved: Path) -> Any:
        """As NumPy arrays [seed, ...]."""
        return checkpoints.read_part(saved, "learner", self.shapes.learner)

    def parts(self, state: TrainState, finished: bool) -> dict[str, Any]:
        """Of a checkpoint. A finished run needs no replay, which is nearly all of the size."""
        return {"learner": state.learner} if finished else state._asdict()

    def take_records(self) -> dict[str, list[dict[str, Any]]]:
        """Rows for the run's other logs, by name, since the last call."""
        return {}

    def function(self, name: str) -> Any:
        """ "chunk", "init" or "evaluate", jitted."""
        return getattr(self, f"_{name}")

    def arguments(self, name: str) -> tuple[Any, ...]:
        """To compile that function with; the large ones are only shapes."""
        seeds, count = self.seeds, np.int32(0)
        own = {
            "chunk": ((self.shapes, self._per_seed(bool)), seeds, self.settings, (count,) * 3),
            "init": (seeds, self.settings),
            "evaluate": (self.shapes.learner, seeds, self.settings, count),
        }
        return *own[name], *self.data_for(name)

    def compile(self, *names: str) -> None:
        """Compile those that are not yet, each while the next is being traced."""
        arguments = {name: self.arguments(name) for name in names if name not in self._compiled}
        began = time.perf_counter()
        with ThreadPoolExecutor() as pool:
            lowered = (self.function(name).lower(*own) for name, own in arguments.items())
            compiled = pool.map(lambda f: f.compile(devices.compiler_options(self.mesh)), lowered)
            self._compiled.update(zip(arguments, compiled, strict=True))
        self.compile_s += time.perf_counter() - began

    def data_for(self, name: str) -> tuple[Any, ...]:
        """The last argument of a function that takes one: keywords for `Job.trainer_for`."""
        return () if name == "init" else ({},)

    def place(self, per_seed: Any) -> Any:
        """Every host has all of it, and takes its own devices' share."""

        def one(x: Any) -> Array:
            if isinstance(x, Array):
                return x
            return jax.make_array_from_callback(x.shape, self.by_seed, x.__getitem__)

        return jax.tree.map(one, per_seed)

    def init(self) -> TrainState:
        return self._compiled["init"](self.seeds, self.settings)

    def chunk(
        self, state: TrainState, healthy: Any, start: int, stop: int
    ) -> tuple[TrainState, Any, Metrics]:
        """Train from iteration `start` to `stop`, in place. `healthy` is bool [seed]."""
        span = tuple(np.int32(x) for x in (start, stop, self.job.iterations))
        run = self._compiled["chunk"]
        (state, healthy), metrics = run(
            (state, self.place(healthy)), self.seeds, self.settings, span, *self.data_for("chunk")
        )
        return state, *hosts.fetch((healthy, metrics))

    def evaluate(self, learner: Any, episodes: int) -> Any:
        self.compile("evaluate")
        run, data = self._compiled["evaluate"], self.data_for("evaluate")
        learner = self.place(learner)
        return hosts.fetch(run(learner, self.seeds, self.settings, np.int32(episodes), *data))

    @cached_property
    def _init(self) -> Any:
        def init(lane: Lane, s: Any) -> TrainState:
            return self.job.trainer_for(lane.settings(s)).init(stream(lane.seed, INIT))

        return jax.jit(self._over_seeds(init, per_seed=1, shared=1))

    @cached_property
    def _chunk(self) -> Any:
        def chunk(carry: tuple[TrainState, Array], lane: Lane, s: Any, span: Any, data: Any) -> Any:
            before, healthy = carry
            trainer = self.job.trainer_for(lane.settings(s), **data)
            after, metrics = trainer.run(before, stream(lane.seed, TRAIN), *span)
            # A seed that turns non-finite keeps its last good learner from then on.
            losses = [value for name, value in metrics.items() if name.endswith("loss")]
            numbers = [x.ravel() for x in jax.tree.leaves((losses, after.learner))]
            healthy &= jnp.isfinite(jnp.concatenate(numbers)).all()
            learner = jax.lax.cond(healthy, lambda: after.learner, lambda: before.learner)
            return (after._replace(learner=learner), healthy), metrics

        return jax.jit(self._over_seeds(chunk, per_seed=2, shared=3), donate_argnums=0)

    @cached_property
    def _evaluate(self) -> Any:
        def score(learner: Any, lane: Lane, s: Any, episodes: Array, data: Any) -> Any:
            trainer = self.job.trainer_for(lane.settings(s), **data)
            return trainer.score(learner, stream(lane.seed, EVALUATE), episodes)

        return jax.jit(self._over_seeds(score, per_seed=2, shared=3))

    def _over_seeds(self, of_seed: Callable[..., Any], per_seed: int, shared: int) -> Any:
        """Map the first `per_seed` arguments over seeds: across devices, then by vmap."""

        axes = (0,) * per_seed + (None,) * shared
        # A user's own products, and an environment's, are exact too unless they say otherwise.
        products = "highest" if self.job.settings.precision == "float32" else None

        def one(*args: Any) -> Any:
            idle_cores = 2 * self.lanes * self.job.run.devices_per_seed <= cores()
            with tracing_for(platform(), idle_cores), jax.default_matmul_precision(products):
                return of_seed(*args)

        def divided(*args: Any) -> Any:
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                found = jax.vmap(one, axes, spmd_axis_name=devices.SEED_AXIS)(*args)
            return jax.lax.with_sharding_constraint(found, self.by_seed)

        if self.job.run.devices_per_seed > 1:
            return divided

        def local(*args: Any) -> Any:
            if self.lanes > self.mesh.size:
                return jax.vmap(one, axes)(*args)
            # A vmap of one would still turn branches into selects and products into batched ones.
            mine = jax.tree.map(lambda x: x[0], args[:per_seed])
            return jax.tree.map(lambda x: x[None], one(*mine, *args[per_seed:]))

        specs = (self.by_seed.spec,) * per_seed + (PartitionSpec(),) * shared
        return jax.shard_map(
            local, mesh=self.mesh, in_specs=specs, out_specs=self.by_seed.spec, check_vma=False
        )

    def _per_seed(self, dtype: Any, shape: tuple[int, ...] = ()) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.lanes, *shape), dtype, sharding=self.by_seed)


def stream(seed: Any, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.key(seed), purpose)
