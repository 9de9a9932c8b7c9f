"""Getting pretrained weights, and settling on backbones that fit the budget and this machine."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import psutil

from treetune.inputs.dataset import Dataset
from treetune.inputs.errors import InputError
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
class Fetched:
    weights: bytes
    cost: BackboneCost


@dataclass
class BackboneChoice:
    """`spec` gains pins for whatever had to give way."""

    spec: JobSpec
    dataset: Dataset
    n_test_images: int
    nodes: Sequence[NodeCapacity] = ()
    """Of the cluster. Without any, the job runs on this machine."""
    needed: dict[FrozenBackbone, Fetched] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _measured: dict[FrozenBackbone, Fetched] = field(default_factory=dict)
    _weights: dict[tuple[str, str, int], bytes | InputError] = field(default_factory=dict)

    def settle(self) -> None:
        for name, plan in make_plan(self.spec, self.dataset.problem).families.items():
            if plan.backbones():
                self._settle_family(
                    name, [{f"{name}.{k}": v for k, v in pins.items()} for pins in plan.family.economies]
                )

    def _settle_family(self, family: str, economies: list[dict[str, object]]) -> None:
        """Takes the first option that fits or, if none does, the cheapest. What the user set is never changed."""
        given = {*self.spec.set, *self.spec.space}
        if f"{family}.backbone_file" in given:
            given.add(f"{family}.backbone")
        chosen, objection = None, None
        for pins in [{}, *(pins for pins in economies if not given & pins.keys())]:
            spec = self.spec.model_copy(update={"set": {**self.spec.set, **pins}})
            try:
                fetched = {
                    b: self._fetch(b) for b in make_plan(spec, self.dataset.problem).families[family].backbones()
                }
            except InputError as error:
                objection = objection or str(error)
                continue
            chosen = spec, pins, fetched
            if (excess := self._excess(fetched)) is None:
                break
            objection = objection or excess
        if chosen is None:
            raise InputError(objection)
        self.spec, pins, fetched = chosen
        self.needed |= fetched
        if objection:
            instead = f" Using {', '.join(f'{key}={value}' for key, value in pins.items())}." if pins else ""
            self.warnings.append(f"{objection}{instead}")

    def _excess(self, fetched: dict[FrozenBackbone, Fetched]) -> str | None:
        seconds = n_bytes = 0.0
        for backbone, found in fetched.items():
            n_images = self.dataset.problem.n_rows * (1 + backbone.mirror)
            seconds += found.cost.seconds_per_image * (n_images + self.n_test_images)
            n_bytes += found.cost.bytes_per_image * n_images
        seconds /= self._cores_worth()
        if seconds > _BUDGET_SHARE * self.spec.seconds:
            return f"The backbone's features would take about {seconds:.0f} s of the budget."
        if n_bytes > _MEMORY_SHARE * psutil.virtual_memory().total:
            return f"The backbone's features would take {n_bytes / 1e9:.0f} GB of memory."
        return None

    def _cores_worth(self) -> int:
        import torch

        nodes = self.nodes or [NodeCapacity(os.cpu_count() or 1, torch.cuda.device_count())]
        gpus = 0 if self.spec.gpus_per_trial == 0 else sum(node.gpus for node in nodes)
        return _CORES_LIKE_A_GPU * gpus or self.spec.workers or sum(node.cpus for node in nodes)

    def _fetch(self, backbone: FrozenBackbone) -> Fetched:
        alike = replace(backbone, mirror=False)
        if alike not in self._measured:
            self._measured[alike] = self._measure(alike, self._fetch_weights(alike))
        found = self._measured[alike]
        if self.spec.max_params is not None and found.cost.params >= self.spec.max_params:
            raise InputError(f"{backbone.name} alone has {found.cost.params:,} parameters, more than --max-params.")
        return found

    def _fetch_weights(self, backbone: FrozenBackbone) -> bytes:
        from treetune.models.vision.pretrained import fetch_weights

        failures = [e for (name, *_), e in self._weights.items() if name == backbone.name and isinstance(e, InputError)]
        key = backbone.name, backbone.file, backbone.side
        if key not in self._weights:
            try:
                self._weights[key] = failures[0] if failures else fetch_weights(backbone)
            except InputError as error:
                self._weights[key] = error
        if isinstance(weights := self._weights[key], InputError):
            raise weights
        return weights

    def _measure(self, backbone: FrozenBackbone, weights: bytes) -> Fetched:
        import torch

        from treetune.models.training.neural_tree import count_parameters
        from treetune.models.vision.pretrained import FeatureExtractor

        extractor, images = FeatureExtractor(backbone, weights), self.dataset.examples.x[:_TIMED_IMAGES]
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
        return Fetched(
            weights, BackboneCost(params=params, seconds_per_image=seconds, bytes_per_image=features[0].nbytes)
        )
