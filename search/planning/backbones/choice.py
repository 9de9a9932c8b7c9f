"""The climb up a ladder of backbones, for as long as their features fit the budget and the memory."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.dataset import Dataset
from treetune.inputs.errors import InputError
from treetune.inputs.files.memory import memory_limit
from treetune.models.base.family import Family
from treetune.models.settings.backbone import GPU_UPGRADES, UPGRADES, FrozenBackbone, View, is_transformer
from treetune.models.settings.space import Params
from treetune.search.job.capacity import NodeCapacity
from treetune.search.job.kept_features import share_kept
from treetune.search.job.spec import JobSpec
from treetune.search.planning.backbones.sample import least_sample, sampled_rows
from treetune.search.planning.backbones.timing import BackboneTimer, FetchedBackbone
from treetune.search.planning.plan import make_plan

_BUDGET_SHARE = 0.4
_FIXED_SECONDS = 12.0  # to start the workers and MLflow, and for the baselines, all on the same cores
_MEMORY_SHARE = 0.25
_CORES_LIKE_A_GPU = 20  # a cautious guess, as is the next
_BFLOAT16_SPEED_ON_A_GPU = 2.0
_LEAST_BFLOAT16_SPEED = 1.25
_CHOOSE_THE_NETWORK = ("backbone", "backbone_file", "tuned_stages", "preset")


@dataclass(frozen=True)
class _Rung:
    """One way to set a family's backbones: `spec` is the job's with `pins`."""

    pins: Params
    spec: JobSpec
    backbones: set[FrozenBackbone]
    is_upgrade: bool


@dataclass(frozen=True)
class _Estimate:
    """What a rung's features would take of the job's workers."""

    rung: _Rung
    fetched: dict[FrozenBackbone, FetchedBackbone]
    training_seconds: float
    test_seconds: float
    n_bytes: float


@dataclass
class BackboneChoice:
    """The backbones that a job will use.

    After `settle`, `spec` has pins for whatever was chosen, and `dataset` may be a sample of the images.
    """

    spec: JobSpec
    dataset: Dataset
    test_images: NDArray[Any] = field(default_factory=lambda: np.zeros(0))
    nodes: Sequence[NodeCapacity] = ()
    """Of the cluster. Without any, the job runs on this machine."""
    known_weights: Mapping[str, bytes] = field(default_factory=dict)
    """By key: those of the model that a refit repeats."""
    started: float = field(default_factory=time.time)
    """When the budget began."""
    needed: dict[FrozenBackbone, FetchedBackbone] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _economies: dict[str, list[str]] = field(default_factory=dict)  # the pins that each reason led to

    def settle(self) -> None:
        """Choose and fetch each family's backbones."""
        seconds_left = self.spec.seconds - (time.time() - self.started)
        self._allowed_seconds = _BUDGET_SHARE * max(seconds_left - _FIXED_SECONDS, 0)
        plans = make_plan(self.spec, self.dataset.problem).all_plans
        families = {plan.family.public_name: plan.family for plan in reversed(plans) if plan.backbones()}
        chosen = [self._settle_family(family) for family in reversed(families.values())]
        for reason, pins in self._economies.items():
            self.warnings.append(f"{reason} Using {', '.join(pins)}." if pins else reason)
        n_images = min(map(self._affordable_images, chosen), default=math.inf)
        n_images = max(n_images, least_sample(self.dataset))
        if n_images < len(self.dataset.folds) and not self.spec.blueprint:
            self._take_sample(int(n_images))

    @cached_property
    def _timer(self) -> BackboneTimer:
        return BackboneTimer(self.dataset.examples.x, self.known_weights)

    def _settle_family(self, family: Family[Any]) -> _Estimate:
        """Take the best rung that fits or, if none does, the cheapest that can be had."""
        ladder = self._ladder(family)
        pretrained = [rung for rung in ladder if rung.backbones]
        chosen = None
        refusal = None
        objection = None
        for place, rung in enumerate(pretrained):
            try:
                estimate = self._estimate(rung)
            except InputError as error:
                refusal = refusal or str(error)
                continue
            objection = self._excess(estimate)
            if not objection or chosen is None:
                chosen = estimate
            if objection and not any(map(self._is_kept, pretrained[place + 1 :])):
                break
        if chosen is None:
            if len(pretrained) == len(ladder):
                raise InputError(refusal)
            chosen = self._estimate(ladder[0])
        self._note_economies(chosen, refusal, objection)
        self.spec = chosen.rung.spec
        self.needed |= chosen.fetched
        return chosen

    def _note_economies(self, chosen: _Estimate, refusal: str | None, objection: str | None) -> None:
        """Note why a job has less than it could. That there is no time for an upgrade needs no word."""
        pins = {} if chosen.rung.is_upgrade else chosen.rung.pins
        reason = (objection if pins or self._excess(chosen) else None) or refusal
        if reason:
            self._economies.setdefault(reason, []).extend(f"{key}={value}" for key, value in pins.items())

    def _ladder(self, family: Family[Any]) -> list[_Rung]:
        """List the family's options from the cheapest up, without those that would change what the user set."""
        prefix = f"{family.public_name}."
        given = {*self.spec.set, *self.spec.space, *([self.spec.sweep.parameter] if self.spec.sweep else [])}
        if f"{prefix}backbone_file" in given:
            given.add(f"{prefix}backbone")
        options = [] if self.spec.blueprint else [(pins, False) for pins in reversed(family.economies)]
        options.append(({}, False))
        if not self.spec.blueprint and not any(prefix + name in given for name in _CHOOSE_THE_NETWORK):
            options += [(pins, True) for pins in UPGRADES + (GPU_UPGRADES if self._n_gpus else ())]
        rungs = []
        for pins, is_upgrade in options:
            named = {prefix + name: value for name, value in pins.items()}
            if not given & named.keys() and (rung := self._rung(family, named, is_upgrade)):
                rungs.append(rung)
        return rungs

    def _rung(self, family: Family[Any], pins: Params, is_upgrade: bool) -> _Rung | None:
        """Return None if the family cannot be searched with these pins."""

        def with_pins(more: Params) -> tuple[JobSpec, set[FrozenBackbone]]:
            spec = self.spec.model_copy(update={"set": more | self.spec.set | pins})
            plans = make_plan(spec, self.dataset.problem).all_plans
            own = [plan for plan in plans if plan.family.public_name == family.public_name]
            return spec, {backbone for plan in own for backbone in plan.backbones()}

        try:
            spec, backbones = with_pins({})
        except InputError:
            return None
        # A pin, and not a default, so that a job which began without the token is resumed without it.
        token = f"{family.public_name}.class_token"
        if any(is_transformer(each.name) for each in backbones) and not spec.blueprint and token not in spec.space:
            spec, backbones = with_pins({token: True})
        return _Rung(pins, spec, backbones, is_upgrade)

    def _estimate(self, rung: _Rung) -> _Estimate:
        """Estimate a rung in single precision or, if only that fits, with the training images in bfloat16."""
        fetched = {backbone: self._fetch(backbone) for backbone in rung.backbones}
        exact = self._estimate_with(rung, fetched)
        is_faster = all(self._bfloat16_speed(found) >= _LEAST_BFLOAT16_SPEED for found in fetched.values())
        if not (is_faster and self._excess(exact)):
            return exact
        rough = {"in_bfloat16": True}
        return self._estimate_with(
            rung, {key: replace(found, cost=found.cost.model_copy(update=rough)) for key, found in fetched.items()}
        )

    def _estimate_with(self, rung: _Rung, fetched: dict[FrozenBackbone, FetchedBackbone]) -> _Estimate:
        training_seconds = 0.0
        test_seconds = 0.0
        n_bytes = 0.0
        images = self.dataset.examples.x
        for backbone, found in fetched.items():
            cost = found.cost
            seconds = cost.seconds_per_image / self._cores_worth
            n_images = self.dataset.problem.n_rows * len(backbone.views)
            n_missing = n_images * (1 - self._share_kept(backbone, images, backbone.views, cost.in_bfloat16))
            training_seconds += seconds * n_missing / (self._bfloat16_speed(found) if cost.in_bfloat16 else 1)
            test_seconds += (
                seconds * len(self.test_images) * (1 - self._share_kept(backbone, self.test_images, [View()]))
            )
            n_bytes += cost.bytes_per_image * n_images
        return _Estimate(rung, fetched, training_seconds, test_seconds, n_bytes)

    def _excess(self, estimate: _Estimate) -> str | None:
        """Say what the features would take too much of, if anything."""
        seconds = estimate.training_seconds + estimate.test_seconds
        if seconds > self._allowed_seconds:
            return f"The backbone's features would take about {seconds:.0f} s of the budget."
        if estimate.n_bytes > _MEMORY_SHARE * memory_limit():
            return f"The backbone's features would take {estimate.n_bytes / 1e9:.0f} GB of memory."
        return None

    def _affordable_images(self, estimate: _Estimate) -> float:
        by_time = (self._allowed_seconds - estimate.test_seconds) / max(estimate.training_seconds, 1e-9)
        by_memory = _MEMORY_SHARE * memory_limit() / max(estimate.n_bytes, 1)
        return min(by_time, by_memory) * len(self.dataset.folds)

    def _take_sample(self, n_images: int) -> None:
        rows = sampled_rows(self.dataset, n_images, self.spec.seed)
        self.warnings.append(
            f"The search uses a sample of {len(rows):,} of the {len(self.dataset.folds):,} images, since the features "
            "of all would not fit. For all of them, give it a longer --budget, more workers or more memory."
        )
        self.dataset = self.dataset.sampled(rows)

    def _is_kept(self, rung: _Rung) -> bool:
        return any(self._share_kept(each, self.dataset.examples.x, [View()], roughly=True) for each in rung.backbones)

    def _share_kept(
        self, backbone: FrozenBackbone, images: NDArray[Any], views: Sequence[View], roughly: bool = False
    ) -> float:
        """Ask this machine's cache, unless the job is for a cluster, whose own is on its head."""
        return 0.0 if self.nodes else share_kept(backbone, images, views, roughly)

    def _bfloat16_speed(self, found: FetchedBackbone) -> float:
        return _BFLOAT16_SPEED_ON_A_GPU if self._n_gpus else found.bfloat16_speed

    @cached_property
    def _n_gpus(self) -> int:
        from treetune.models.training.devices.support import count_usable_gpus

        if not self.dataset.problem.has_gpu:
            return 0
        return sum(node.gpus for node in self.nodes) if self.nodes else count_usable_gpus()

    @property
    def _cores_worth(self) -> int:
        """Estimate the speed of the job's workers together, in cores."""
        n_cores = sum(node.cpus for node in self.nodes) or os.cpu_count() or 1
        return _CORES_LIKE_A_GPU * self._n_gpus or self.spec.workers or n_cores

    def _fetch(self, backbone: FrozenBackbone) -> FetchedBackbone:
        found = self._timer.fetch(backbone)
        if self.spec.max_params is not None and found.cost.params >= self.spec.max_params:
            raise InputError(f"{backbone.name} alone has {found.cost.params:,} parameters, more than --max-params.")
        return found
