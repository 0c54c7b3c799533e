"""One language model on its devices: an agent, a critic, a reference or a reward model."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jmarl.errors import require
from jmarl.kernels.backend import on_cpu
from jmarl.llm.model_cache import Base, ModelCache
from jmarl.llm.models.lora import new_adapter
from jmarl.llm.models.tokenizer import Tokens
from jmarl.llm.packing import Sample, by_prompt, pack
from jmarl.llm.placement import COMPILER_OPTIONS
from jmarl.llm.roles import Role
from jmarl.llm.step import Step
from jmarl.updates import text
from jmarl.updates.learner import Learner
from jmarl.updates.tokens import Sampling

_jit = partial(jax.jit, compiler_options=COMPILER_OPTIONS)
_add_gradient = _jit(text.add_gradient, static_argnums=(0, 1), donate_argnums=2)
_apply_gradient = _jit(text.apply_gradient, donate_argnums=0)
_zeros = _jit(lambda tree: jax.tree.map(jnp.zeros_like, tree))
_new_moments = _jit(text.new_moments, static_argnums=1)


@partial(_jit, static_argnums=(0, 1))
def _read(module: Any, part: text.Loss, *arguments: Any) -> jax.Array:
    return part(text.read(module, *arguments))  # the rest is never computed


def _token_log_prob(reading: text.Reading) -> jax.Array:
    return reading.token_log_prob


class Diverged(Exception):
    """A gradient was not finite. The network keeps the parameters that it had."""


class Network:
    def __init__(self, name: str, role: Role, models: ModelCache, rng: np.random.Generator) -> None:
        self.name, self.role, self.models, self.cfg = name, role, models, models.cfg
        self.model = models.model(role)
        self.tokenizer, self.placement = self.model.tokenizer, role.placement
        self.base: Base | None = None if role.parked else models.base(role)
        self.reset(rng)

    def reset(self, rng: np.random.Generator) -> None:
        """Forget all that was learned."""
        module: Any = self.model.module
        params: dict[str, Any] = {}
        if self.role.owns == "weights":
            params["params"] = self.model.read()
        if self.role.owns == "adapter":
            params["lora"] = new_adapter(module.config, self.cfg.lora_rank, rng)
        if self.role.outputs:
            shape = 2, self.model.width + 1, self.role.outputs
            params["value"] = {"head": np.zeros(shape, np.float32)}
        self.hold(Learner(params, None))

    def hold(self, learner: Learner) -> None:
        """Take over these arrays: on the devices, or on the host while parked."""
        self.learner = self.placement.put(learner) if self.base else jax.tree.map(np.array, learner)

    def copy_from(self, other: "Network") -> None:
        self.hold(Learner(jax.tree.map(np.array, other.learner.params), None))

    def wake(self) -> None:
        self.base = self.base or self.models.base(self.role)
        self.hold(self.learner)

    def park(self) -> None:
        """Leave the devices. Its base is freed too, unless another network stands on it."""
        self.base = None
        self.hold(self.learner)

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        parked = not self.base
        self.wake()
        yield
        if parked:
            self.park()

    @property
    def variables(self) -> dict[str, Any]:
        assert self.base, f"{self.name} is parked"
        return self.base.variables | self.learner.params

    def prompts(self, texts: Sequence[str], room: int = 0) -> list[Tokens]:
        """Tokenised, and sure to leave `room` for a completion."""
        prompts = self.tokenizer.prompts(texts)
        self.model.require_fit(self.name, texts, prompts, room)
        return prompts

    def samples(self, prompts: Sequence[str], completions: Sequence[str | None]) -> list[Sample]:
        """Texts that this model did not write, in its own tokens."""
        distinct = list(dict.fromkeys(prompts))
        tokens = dict(zip(distinct, self.prompts(distinct), strict=True))
        samples = []
        for prompt, answer in zip(prompts, completions, strict=True):
            completion = () if answer is None else self.tokenizer.completion(answer)
            self.model.require_fit(self.name, [prompt], [tokens[prompt]], len(completion))
            samples.append(Sample(tokens[prompt], completion, answer or ""))
        return samples

    def token_log_probs(self, samples: Sequence[Sample], sampling: Sampling) -> list[np.ndarray]:
        found: list[Any] = [None] * len(samples)
        for members, log_prob in self._readings(samples, _token_log_prob, sampling):
            stops = np.cumsum([len(samples[index].completion) for index in members])
            for index, own in zip(members, np.split(log_prob, stops), strict=False):
                found[index] = own
        return found

    def scores(self, samples: Sequence[Sample], part: text.Loss) -> np.ndarray:
        """[sample, ...]: what `part` takes from each sample's reading, at temperature 1."""
        found: dict[int, Any] = {}
        for members, values in self._readings(samples, part, Sampling()):
            found |= dict(zip(members, values, strict=False))
        return np.array([found[index] for index in range(len(samples))])

    def learn(
        self,
        step: Step,
        samples: Sequence[Sample],
        loss: text.Loss,
        sampling: Sampling,
        weight: Any = 1.0,
        sign: np.ndarray | None = None,
        **data: Any,
    ) -> None:
        """One update for each of `minibatches` shares of the samples. See `update`.

        For a policy gradient, give the advantages' `sign`: after one update the samples are stale.
        """
        if sign is not None and self.cfg.minibatches > 1:
            loss = text.with_ratio(loss)
            data |= {"sampled": [sample.log_prob for sample in samples], "sign": sign}
        groups, weight = list(by_prompt(samples).values()), np.broadcast_to(weight, len(samples))
        order = [i for g in step.rng(self.name).permutation(len(groups)) for i in groups[g]]
        for part in np.array_split(order, min(self.cfg.minibatches, len(samples))):
            own = {name: _taken(values, part) for name, values in data.items()}
            self.update(
                step, _taken(samples, part), loss, sampling, weight[part] / len(part), **own
            )

    def update(
        self,
        step: Step,
        samples: Sequence[Sample],
        loss: text.Loss,
        sampling: Sampling,
        weight: np.ndarray,
        **data: Any,
    ) -> None:
        """One step down Σ weight × loss(reading, **data). A sample of weight 0 is never read.

        In `data`, an array has a row per sample, and a list has an array of each one's tokens.
        """
        require(np.isfinite(weight).all(), f"A weight in the loss of {self.name} is not finite.")
        counted = np.flatnonzero(weight)
        if not counted.size:
            return
        assert self.base and self.role.lr
        module, (params, opt_state, *_) = self.model.module, self.learner
        total = self.placement.put((np.float32(0), _zeros(params)))
        for rows, members in pack(_taken(samples, counted), self.cfg.pass_tokens):
            own = partial(_filled, members=counted[members], size=len(rows.owner))
            batch = own(weight), {name: own(values) for name, values in data.items()}
            total, metrics = _add_gradient(
                module, loss, total, params, self.base.variables, rows, sampling, *batch
            )
            for name, values in metrics.items():
                step.tally.add(f"{self.name}/{name}", np.asarray(values)[: len(members)])
            if on_cpu():  # where queued passes would each hold their memory
                jax.block_until_ready(total)
        learner = Learner(
            params, opt_state or self.placement.put(_new_moments(params, self.moment_precision))
        )
        lr = self.role.lr * step.lr_scale * (1 - self.cfg.lr_decay * step.progress)
        learner, norm = _apply_gradient(
            learner, total[1], lr, self.cfg.weight_decay, self.cfg.max_grad_norm
        )
        self.hold(learner)
        if not np.isfinite(norm):
            raise Diverged(self.name)
        step.tally.updated(self.name, float(total[0]), float(norm))

    @property
    def moment_precision(self) -> str:
        """For a whole model, Adam's moments are most of the memory."""
        return self.cfg.chosen_precision if self.role.owns == "weights" else "float32"

    def _readings(
        self, samples: Sequence[Sample], part: text.Loss, sampling: Sampling
    ) -> Iterator[tuple[list[int], Any]]:
        read: Callable[..., Any] = partial(_read, self.model.module, part, self.variables)
        for rows, members in pack(samples, self.cfg.pass_tokens):
            yield members, jax.device_get(read(rows, sampling))


def _taken(values: Any, indices: np.ndarray) -> Any:
    return values[indices] if isinstance(values, np.ndarray) else [values[i] for i in indices]


def _filled(values: Any, members: np.ndarray, size: int) -> np.ndarray:
    """The members' rows, or their tokens end to end, and then zeros."""
    own = _taken(values, members)
    own = np.asarray(np.concatenate(own) if isinstance(own, list) else own, np.float32)
    return np.pad(own, [(0, size - len(own))] + [(0, 0)] * (own.ndim - 1))
