"""AdamW through torch's fused kernel, and SOAP or Muon for the matrices if the config asks for it.

`torch.optim.AdamW` imports the compiler when it is first built, which costs each worker about two seconds. Its
functional form takes longer over its checks than a small network's update does.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import chain, compress
from typing import cast

import torch
from torch import Tensor

from treetune.models.settings.config import OptimizerName
from treetune.models.training.device import send
from treetune.models.training.matrices.muon import Muon, suits_muon
from treetune.models.training.matrices.soap import BETAS, Rate, Soap, suits_soap
from treetune.models.training.neural_tree import Trainee

_GAIN_RATE = 4.0  # a gain is near 1, where a weight is near 0.1
_ADAMW_BETAS = (0.9, 0.99)


class _AdamW:
    """AdamW's state for parameters that share their rate and their weight decay."""

    def __init__(self, parameters: list[Tensor], betas: tuple[float, float]) -> None:
        self._parameters = parameters
        self._betas = betas
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._all_counts = torch.zeros(len(parameters), device=parameters[0].device)
        self._counts = self._all_counts.unbind()  # of each parameter's steps
        self._one = torch.ones_like(self._all_counts)

    def step(self, learning_rate: float, weight_decay: float) -> None:
        self.apply(learning_rate, 1.0, weight_decay)

    def advance(self, learning_rate: float, weight_decay: float) -> tuple[float, float]:
        return learning_rate, 1.0

    def apply(self, learning_rate: Rate, kept: Rate, weight_decay: float) -> None:
        """Take a step. The kernel does the weight decay itself, so `kept` is idle."""
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        if not gradients:
            return
        has_gradient = [parameter.grad is not None for parameter in self._parameters]
        parameters, means, squares, counts = (
            list(compress(tensors, has_gradient))
            for tensors in (self._parameters, self._means, self._squares, self._counts)
        )
        if all(has_gradient):
            self._all_counts.add_(self._one)
        else:
            torch._foreach_add_(counts, 1)
        torch._fused_adamw_(
            parameters,
            gradients,
            means,
            squares,
            [],
            counts,
            lr=cast(float, learning_rate),  # or a tensor, which it takes too
            beta1=self._betas[0],
            beta2=self._betas[1],
            weight_decay=weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None


class Optimizer:
    """The optimizer of all of a module's trainable parameters.

    Args:
        module: Whose parameters are trained, each at the multiple of the rate that its `rate_factor` gives.
        weight_decay: Decoupled, and applied only to matrices and kernels whose name ends in "weight".
        kind: "soap" is for the matrices that suit it, and "muon" for convolutions. All else gets AdamW.
        stacked: By name, the parameters of several such modules, stacked. They are trained in place of the module's.
    """

    def __init__(
        self,
        module: Trainee,
        weight_decay: float,
        kind: OptimizerName = "adamw",
        stacked: Mapping[str, Tensor] | None = None,
    ) -> None:
        matrices: list[tuple[Soap | Muon, float, float]] = []
        groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)  # by rate factor and weight decay
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad:
                continue
            trained = stacked[name] if stacked else parameter
            factor = module.rate_factor(name)
            if name.endswith("gains"):
                factor *= _GAIN_RATE
            decays = name.endswith("weight") and parameter.ndim > 1
            if kind == "soap" and decays and suits_soap(parameter):
                matrices.append((Soap(trained), factor, weight_decay))
            elif kind == "muon" and decays and suits_muon(trained):
                matrices.append((Muon(trained), factor, weight_decay))
            else:
                groups[factor, weight_decay if decays else 0.0].append(trained)
        betas = BETAS if kind == "soap" else _ADAMW_BETAS
        others = [(_AdamW(group, betas), factor, decay) for (factor, decay), group in groups.items()]
        self._parts: list[tuple[Soap | Muon | _AdamW, float, float]] = [*matrices, *others]
        self._soaps = [part for part, _, _ in matrices if isinstance(part, Soap)]
        self._trained = [*(part.parameter for part, _, _ in matrices), *chain.from_iterable(groups.values())]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them."""
        for part, rate_factor, weight_decay in self._parts:
            part.step(learning_rate * rate_factor, weight_decay)

    @property
    def next_phase(self) -> tuple[int | None, ...] | None:
        """What tells the next step from those with other operations, or None if it cannot be part of a CUDA graph."""
        phases = tuple(soap.next_phase for soap in self._soaps)
        return None if None in phases else phases

    def advance(self, learning_rate: float) -> None:
        """Do the host's half of a `step`, and leave its rates on the device."""
        rates = [part.advance(learning_rate * factor, weight_decay) for part, factor, weight_decay in self._parts]
        self._rates.copy_(send(torch.tensor(rates), self._rates.device))

    @torch.no_grad()
    def apply(self) -> None:
        """Do the device's half, which a CUDA graph can hold."""
        for (part, _, weight_decay), (rate, kept) in zip(self._parts, self._rates, strict=True):
            part.apply(rate, kept, weight_decay)

    def take_back(self) -> None:
        """Undo an `advance` whose step was never taken."""
        for soap in self._soaps:
            soap.n_steps -= 1
        for parameter in self._trained:
            parameter.grad = None

    @cached_property
    def _rates(self) -> Tensor:
        return torch.zeros(len(self._parts), 2, device=self._trained[0].device)
