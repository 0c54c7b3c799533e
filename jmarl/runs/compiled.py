"""A job's compiled functions, each over all of its seeds."""

import dataclasses
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from jmarl.errors import require
from jmarl.host.machine import cores
from jmarl.kernels.backend import platform, tracing_for
from jmarl.kernels.products import default_products
from jmarl.loops.trainer import TrainState, acting_params
from jmarl.runs import checkpoints, devices, hosts
from jmarl.runs.job import Job
from jmarl.runs.program import Episodes, Program, Weights
from jmarl.updates.learner import Metrics

INIT, TRAIN, EVALUATE, COLLECT, VALIDATE, CROSSPLAY = range(6)  # a seed's random streams
LASTING = ("learner", "auxiliary")  # a final checkpoint needs no replay, which is most of the size
# In a checkpoint: the learner's name if there are several, its field, and the rest of the path.
WEIGHT = re.compile(r"(?:actor\.|(\w+\.))?(params|target|extra)\b\.?(.*)")


class Replica(NamedTuple):
    """What differs along the vmapped axis."""

    seed: Any
    varied: dict[str, Any]  # a sweep's settings

    def settings(self, shared: Any) -> Any:
        return dataclasses.replace(shared, **self.varied)


class CompiledProgram(Program):
    """Seeds, numeric hyperparameters and run lengths are arguments, so new ones reuse it."""

    job: Any  # with a `spec`, and a `Trainer`

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        devices.enable_compilation_cache()
        self.replicas, per_seed = job.run.seeds * max(1, len(job.points)), job.run.devices_per_seed
        devices.split_cpu(self.replicas, per_seed)
        self.mesh = devices.seed_mesh(self.replicas, per_seed)
        self.settings = jax.tree.map(
            lambda x: np.float32(x) if isinstance(x, float) else np.int32(x), job.settings
        )
        self._compile_s = 0.0
        self._compiled: dict[Any, Any] = {}
        self._greedy = True  # of the evaluation that is compiled

    @property
    def compile_s(self) -> float:
        return self._compile_s

    @property
    def by_seed(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(devices.SEED_AXIS))

    @cached_property
    def seeds(self) -> Replica:
        job, points = self.job, [vars(point) for point in self.job.points]
        names = [k for k, v in vars(job.settings).items() if any(own[k] != v for own in points)]
        varied = {k: np.float32([own[k] for own in points]).repeat(job.run.seeds) for k in names}  # type: ignore[arg-type]
        return self.place(Replica(np.array(job.seeds, np.uint32), varied))

    @cached_property
    def shapes(self) -> TrainState:
        """The state of all seeds, as shapes and dtypes."""
        began = time.perf_counter()
        shapes = self._init.trace(self.seeds, self.settings).out_info
        self._compile_s += time.perf_counter() - began
        return jax.tree.map(lambda x: self._per_seed(x.dtype, x.shape[1:]), shapes)

    @cached_property
    def learner_shapes(self) -> Any:
        return self.shapes.learner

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

        def fit(needed: float, what: str, setting: str) -> None:
            remedy = self._or_narrow(f"algo.{setting} or seeds")
            devices.require_memory(self.mesh, int(needed), what, remedy)

        step_bytes = 2 * self.replicas * spec.num_agents * spec.obs_size
        fit(step_bytes * trainer.steps_per_iteration, "One rollout", "num_envs")
        fit(step_bytes * trainer.steps_per_batch, "One batch", "batch_size")
        fit(4 * self.replicas * self.job.settings.hidden_size, "The networks", "hidden_size")
        replay, total = (devices.size_in_bytes(x) for x in (self.shapes.buffer, self.shapes))
        if 2 * replay > total:
            fit(total, f"Replay for {self.replicas} seed(s)", "replay_steps")
        fit(total, "The networks", "hidden_size")

    def _or_narrow(self, remedy: str) -> str:
        return remedy + ", or set profile=narrow" * (self.job.run.profile == "wide")

    def describe(self) -> str:
        replay = devices.size_in_bytes(self.shapes.buffer)
        return f", {replay / 2**20:,.0f} MiB of replay" if replay else ""

    def start(self, saved: Path | None, final: bool) -> TrainState:
        if not saved:
            self.compile("init", "chunk")
            return jax.block_until_ready(self.init())
        found = self._read(saved, final)
        env = self.job.trainer.env
        if env and not env.follows_its_state():
            found.pop("players", None)
        if len(found) == len(TrainState._fields):
            return TrainState(**found)
        self.compile("init")
        return self.init()._replace(**found)

    def read_final(self, saved: Path) -> TrainState:
        return TrainState(**self._read(saved, final=True))

    def _read(self, saved: Path, final: bool) -> dict[str, Any]:
        parts = self.parts(self.shapes, final).items()
        return self.place({name: checkpoints.read_part(saved, name, x) for name, x in parts})

    def read_learner(self, saved: Path, part: str = "learner") -> Any:
        """As NumPy arrays [seed, ...]."""
        return checkpoints.read_part(saved, part, self.shapes.learner)

    def parts(self, state: TrainState, final: bool) -> dict[str, Any]:
        return {name: x for name, x in state._asdict().items() if name in LASTING or not final}

    def adopt(self, trained: Any) -> None:
        ours, theirs = (
            checkpoints.by_path(acting_params(x.shapes.learner)) for x in (self, trained)
        )
        unfit = [k for k in ours | theirs if np.shape(ours.get(k, 0)) != np.shape(theirs.get(k, 0))]
        require(
            not unfit,
            f"The trained agents do not fit this task: {', '.join(unfit[:3])} would need another "
            "shape. With algo.encoder=entity, one network serves teams of any size.",
        )
        self.learner_shapes = trained.shapes.learner

    def acting_params(self, learner: Any) -> Any:
        return acting_params(learner)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        arrays = checkpoints.by_path(self.shapes.learner).items()
        return {name: x.shape[1:] for path, x in arrays if (name := _weight_name(path))}

    def weights_in(self, stored: Mapping[str, np.ndarray], index: int) -> Weights:
        return {name: x[index] for path, x in stored.items() if (name := _weight_name(path))}

    def with_weights(self, state: TrainState, weights: Sequence[Weights]) -> TrainState:
        names = {
            path: _weight_name(path, True) or "" for path in checkpoints.by_path(state.learner)
        }
        leaves = [
            np.stack([own[names[path]] for own in weights]) if names[path] in weights[0] else x
            for path, x in checkpoints.by_path(state.learner).items()
        ]
        return state._replace(
            learner=self.place(jax.tree.unflatten(jax.tree.structure(state.learner), leaves))
        )

    def function(self, name: str) -> Any:
        """ "chunk", "init" or "evaluate", jitted."""
        return getattr(self, f"_{name}")

    def arguments(self, name: str) -> tuple[Any, ...]:
        """To compile that function with; the large ones are only shapes."""
        seeds, count = self.seeds, np.int32(0)
        own = {
            "chunk": ((self.shapes, self._per_seed(bool)), seeds, self.settings, (count,) * 4),
            "init": (seeds, self.settings),
            "evaluate": (self.learner_shapes, seeds, self.settings, (count,) * 3),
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
        self._compile_s += time.perf_counter() - began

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
        span = tuple(np.int32(x) for x in (start, stop, self.job.iterations, self.job.origin))
        run = self._compiled["chunk"]
        (state, healthy), metrics = run(
            (state, self.place(healthy)), self.seeds, self.settings, span, *self.data_for("chunk")
        )
        return state, *hosts.fetch((healthy, metrics))

    def evaluate(self, learner: Any, episodes: Episodes) -> Any:
        if episodes.greedy != self._greedy:
            self._greedy = episodes.greedy
            self._compiled.pop("evaluate", None)
        self.compile("evaluate")
        run, data = self._compiled["evaluate"], self.data_for("evaluate")
        given = -1 if episodes.seed is None else episodes.seed
        which = tuple(
            np.int32([episodes.number, given, VALIDATE if episodes.validation else EVALUATE])
        )  # type: ignore[arg-type]
        return hosts.fetch(run(self.place(learner), self.seeds, self.settings, which, *data))

    @cached_property
    def _init(self) -> Any:
        def init(replica: Replica, cfg: Any) -> TrainState:
            return self.job.trainer_for(replica.settings(cfg)).init(stream(replica.seed, INIT))

        return jax.jit(self._over_seeds(init, per_seed=1, shared=1))

    @cached_property
    def _chunk(self) -> Any:
        def chunk(
            carry: tuple[TrainState, Array], replica: Replica, cfg: Any, span: Any, data: Any
        ) -> Any:
            before, healthy = carry
            trainer = self.job.trainer_for(replica.settings(cfg), **data)
            after, metrics = trainer.run(before, stream(replica.seed, TRAIN), *span)
            # A seed that turns non-finite keeps its last good learner from then on.
            losses = [value for name, value in metrics.items() if name.endswith("loss")]
            numbers = [x.ravel() for x in jax.tree.leaves((losses, after.learner))]
            healthy &= jnp.isfinite(jnp.concatenate(numbers)).all()
            learner = jax.lax.cond(healthy, lambda: after.learner, lambda: before.learner)
            return (after._replace(learner=learner), healthy), metrics

        return jax.jit(self._over_seeds(chunk, per_seed=2, shared=3), donate_argnums=0)

    @property
    def _evaluate(self) -> Any:
        def score(learner: Any, replica: Replica, cfg: Any, which: Any, data: Any) -> Any:
            trainer = self.job.trainer_for(replica.settings(cfg), **data)
            episodes, given, purpose = which
            key = stream(jnp.where(given < 0, replica.seed, jnp.uint32(given)), purpose)
            return trainer.score(
                learner, key, episodes, **({} if self._greedy else {"greedy": False})
            )

        return jax.jit(self._over_seeds(score, per_seed=2, shared=3))

    def _over_seeds(self, of_seed: Callable[..., Any], per_seed: int, shared: int) -> Any:
        """Map the first `per_seed` arguments over seeds: across devices, then by vmap."""

        axes = (0,) * per_seed + (None,) * shared

        def one(*args: Any) -> Any:
            idle_cores = 2 * self.replicas * self.job.run.devices_per_seed <= cores()
            with tracing_for(platform(), idle_cores), default_products(self.job.settings.precision):
                return of_seed(*args)

        def divided(*args: Any) -> Any:
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                found = jax.vmap(one, axes, spmd_axis_name=devices.SEED_AXIS)(*args)
            return jax.lax.with_sharding_constraint(found, self.by_seed)

        if self.job.run.devices_per_seed > 1:
            return divided

        def local(*args: Any) -> Any:
            if self.replicas > self.mesh.size:
                return jax.vmap(one, axes)(*args)
            # A vmap of one would still turn branches into selects and products into batched ones.
            mine = jax.tree.map(lambda x: x[0], args[:per_seed])
            return jax.tree.map(lambda x: x[None], one(*mine, *args[per_seed:]))

        specs = (self.by_seed.spec,) * per_seed + (PartitionSpec(),) * shared
        return jax.shard_map(
            local, mesh=self.mesh, in_specs=specs, out_specs=self.by_seed.spec, check_vma=False
        )

    def _per_seed(self, dtype: Any, shape: tuple[int, ...] = ()) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.replicas, *shape), dtype, sharding=self.by_seed)


def _weight_name(path: str, targets_too: bool = False) -> str | None:
    """ "agents.…" or "critic.…", whether they have a learner each or share one."""
    found = WEIGHT.fullmatch(path)
    if not found or (found[2] == "target" and not targets_too):
        return None
    return f"{found[1] or ''}{'extra.' * (found[2] == 'extra')}{found[3]}"


def stream(seed: Any, purpose: Any) -> Array:
    return jax.random.fold_in(jax.random.key(seed), purpose)
