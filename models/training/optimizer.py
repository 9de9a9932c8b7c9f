"""AdamW through torch's functional kernel, and SOAP for the matrices if the config asks for it.

`torch.optim.AdamW` imports the compiler when it is first built, which costs each worker about two seconds.
"""

from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.adam import adam

from treetune.models.settings.config import OptimizerName
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.soap import BETAS, Soap, suits_soap

_GAIN_RATE = 4.0  # a gain is near 1, where a weight is near 0.1


class Optimizer:
    def __init__(self, module: Trainee, weight_decay: float, kind: OptimizerName = "adamw") -> None:
        self._betas, self._weight_decay = BETAS if kind == "soap" else (0.9, 0.99), weight_decay
        self._matrices: list[tuple[Soap, float]] = []
        self._groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
        self._state: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {}
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad:
                continue
            decays = name.endswith("weight") and parameter.ndim > 1
            factor = module.rate_factor(name) * (_GAIN_RATE if name.endswith("gains") else 1.0)
            if kind == "soap" and decays and suits_soap(parameter):
                self._matrices.append((Soap(parameter), factor))
            else:
                self._groups[factor, weight_decay if decays else 0.0].append(parameter)
                step = torch.zeros((), device=parameter.device)
                self._state[parameter] = torch.zeros_like(parameter), torch.zeros_like(parameter), step

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them."""
        for matrix, factor in self._matrices:
            matrix.step(learning_rate * factor, self._weight_decay)
        for (factor, weight_decay), group in self._groups.items():
            used = [parameter for parameter in group if parameter.grad is not None]
            if not used:
                continue
            means, squares, steps = map(list, zip(*(self._state[p] for p in used), strict=True))
            adam(
                used,
                [parameter.grad for parameter in used if parameter.grad is not None],
                means,
                squares,
                [],
                steps,
                fused=True,
                decoupled_weight_decay=True,
                amsgrad=False,
                beta1=self._betas[0],
                beta2=self._betas[1],
                lr=learning_rate * factor,
                weight_decay=weight_decay,
                eps=1e-8,
                maximize=False,
            )
            for parameter in used:
                parameter.grad = None
