"""AdamW through torch's functional kernel.

`torch.optim.AdamW` imports the compiler when it is first built, which costs each worker about two seconds.
"""

from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.adam import adam

from treetune.models.neural_tree import Trainee


class AdamW:
    def __init__(self, module: Trainee, weight_decay: float) -> None:
        self._groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
        self._state: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {}
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                decays = name.endswith("weight") and parameter.ndim > 1
                self._groups[module.rate_factor(name), weight_decay if decays else 0.0].append(parameter)
                step = torch.zeros((), device=parameter.device)
                self._state[parameter] = torch.zeros_like(parameter), torch.zeros_like(parameter), step

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them."""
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
                beta1=0.9,
                beta2=0.99,
                lr=learning_rate * factor,
                weight_decay=weight_decay,
                eps=1e-8,
                maximize=False,
            )
            for parameter in used:
                parameter.grad = None
