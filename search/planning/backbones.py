"""Getting pretrained weights, and settling on backbones that fit the budget and this machine."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from treetune.inputs.dataset import Dataset
from treetune.inputs.errors import InputError
from treetune.inputs.files.memory import memory_limit
from treetune.models.base.family import Family
from treetune.models.settings.backbone import FrozenBackbone
from treetune.search.job.capacity import NodeCapacity
from treetune.search.job.records import BackboneCost
from treetune.search.job.spec import JobSpec
from treetune.search.planning.plan import make_plan

_BUDGET_SHARE = 0.4
_MEMORY_SHARE = 0.25
_TIMED_IMAGES = 4
_CORES_LIKE_A_GPU = 20  # a cautious guess


@dataclass(frozen=True)
class FetchedBackbone:
    """A backbone's weights, and what it was measured to cost."""

    weights: bytes
    cost: BackboneCost


@dataclass
class BackboneChoice:
    """The backbones that a job will use. After `settle`, `spec` has pins for whatever had to give way."""

    spec: JobSpec
    dataset: Dataset
    n_test_images: int
    nodes: Sequence[NodeCapacity] = ()
    """Of the cluster. Without any, the job runs on this machine."""
    known_weights: Mapping[str, bytes] = field(default_factory=dict)
    """By key: those of the model that a refit repeats."""
    needed: dict[FrozenBackbone, FetchedBackbone] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _measured: dict[FrozenBackbone, FetchedBackbone] = field(default_factory=dict)
    _weights: dict[tuple[str, str, int], bytes] = field(default_factory=dict)
    _unavailable: dict[str, InputError] = field(default_factory=dict)

    def settle(self) -> None:
        """Fetch the backbones that each family needs, falling back on its economies where they do not fit."""
        for plan in make_plan(self.spec, self.dataset.problem).all_plans:
            if plan.backbones():
                self._settle_family(plan.family)

    def _settle_family(self, family: Family[Any]) -> None:
        """Take the first option that fits or, if none does, the cheapest that can be had."""
        chosen = None
        objection = None
        for pins in [{}, *([] if self.spec.blueprint else self._allowed_economies(family))]:
            spec = self.spec.model_copy(update={"set": {**self.spec.set, **pins}})
            try:
                fetched = self._fetch_all(family, spec)
            except InputError as error:
                objection = objection or str(error)
                continue
            chosen = spec, pins, fetched
            excess = self._excess(fetched)
            if excess is None:
                break
            objection = objection or excess
        if chosen is None:
            raise InputError(objection)
        self.spec, pins, fetched = chosen
        self.needed |= fetched
        if objection:
            assignments = ", ".join(f"{key}={value}" for key, value in pins.items())
            self.warnings.append(f"{objection} Using {assignments}." if pins else objection)

    def _allowed_economies(self, family: Family[Any]) -> list[dict[str, object]]:
        """List the family's economies as pins of the spec, without those that would change what the user set."""
        prefix = f"{family.public_name}."
        given = {*self.spec.set, *self.spec.space, *([self.spec.sweep.parameter] if self.spec.sweep else [])}
        if f"{prefix}backbone_file" in given:
            given.add(f"{prefix}backbone")
        economies = [{prefix + name: value for name, value in pins.items()} for pins in family.economies]
        return [pins for pins in economies if not given & pins.keys()]

    def _fetch_all(self, family: Family[Any], spec: JobSpec) -> dict[FrozenBackbone, FetchedBackbone]:
        plans = [plan for plan in make_plan(spec, self.dataset.problem).all_plans if plan.family is family]
        return {backbone: self._fetch(backbone) for plan in plans for backbone in plan.backbones()}

    def _excess(self, fetched: dict[FrozenBackbone, FetchedBackbone]) -> str | None:
        """Say what these backbones' features would take too much of, if anything."""
        seconds = 0.0
        n_bytes = 0.0
        for backbone, found in fetched.items():
            n_images = self.dataset.problem.n_rows * (1 + backbone.mirror)
            seconds += found.cost.seconds_per_image * (n_images + self.n_test_images)
            n_bytes += found.cost.bytes_per_image * n_images
        seconds /= self._cores_worth()
        if seconds > _BUDGET_SHARE * self.spec.seconds:
            return f"The backbone's features would take about {seconds:.0f} s of the budget."
        if n_bytes > _MEMORY_SHARE * memory_limit():
            return f"The backbone's features would take {n_bytes / 1e9:.0f} GB of memory."
        return None

    def _cores_worth(self) -> int:
        """Estimate the speed of the job's workers together, in cores."""
        from treetune.models.training.devices.support import count_usable_gpus

        nodes = self.nodes or [NodeCapacity(os.cpu_count() or 1, count_usable_gpus())]
        gpus = 0 if self.spec.gpus_per_trial == 0 else sum(node.gpus for node in nodes)
        return _CORES_LIKE_A_GPU * gpus or self.spec.workers or sum(node.cpus for node in nodes)

    def _fetch(self, backbone: FrozenBackbone) -> FetchedBackbone:
        alike = replace(backbone, mirror=False)
        if alike not in self._measured:
            self._measured[alike] = self._measure(
                alike, self.known_weights.get(backbone.key) or self._fetch_weights(alike)
            )
        found = self._measured[alike]
        if self.spec.max_params is not None and found.cost.params >= self.spec.max_params:
            raise InputError(f"{backbone.name} alone has {found.cost.params:,} parameters, more than --max-params.")
        return found

    def _fetch_weights(self, backbone: FrozenBackbone) -> bytes:
        from treetune.models.vision.pretrained import fetch_weights

        key = backbone.name, backbone.file, backbone.side
        if key not in self._weights:
            if backbone.name in self._unavailable:  # another try would only wait for the same time-out
                raise self._unavailable[backbone.name]
            try:
                self._weights[key] = fetch_weights(backbone)
            except InputError as error:
                self._unavailable[backbone.name] = error
                raise
        return self._weights[key]

    def _measure(self, backbone: FrozenBackbone, weights: bytes) -> FetchedBackbone:
        import torch

        from treetune.models.training.neural_tree import count_parameters
        from treetune.models.vision.pretrained import FeatureExtractor

        extractor = FeatureExtractor(backbone, weights)
        images = self.dataset.examples.x[:_TIMED_IMAGES]
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            extractor.extract(images)  # the first pass is slow
            started = time.perf_counter()
            features = extractor.extract(images)
            seconds = (time.perf_counter() - started) / len(images)
        finally:
            torch.set_num_threads(threads)
        params = count_parameters(extractor)
        return FetchedBackbone(
            weights, BackboneCost(params=params, seconds_per_image=seconds, bytes_per_image=features[0].nbytes)
        )
