"""AdamW through torch's functional kernel, and SOAP for the matrices if the config asks for it.

`torch.optim.AdamW` imports the compiler when it is first built, which costs each worker about two seconds.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from treetune.models.settings.config import OptimizerName
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.soap import BETAS, Soap, suits_soap

_GAIN_RATE = 4.0  # a gain is near 1, where a weight is near 0.1
_ADAMW_BETAS = (0.9, 0.99)


class _AdamState(NamedTuple):
    mean: Tensor
    mean_square: Tensor
    n_steps: Tensor

    @staticmethod
    def of(parameter: Tensor) -> "_AdamState":
        n_steps = torch.zeros((), device=parameter.device)
        return _AdamState(torch.zeros_like(parameter), torch.zeros_like(parameter), n_steps)


class Optimizer:
    """The optimizer of all of a module's trainable parameters.

    Args:
        module: Whose parameters are trained, each at the multiple of the rate that its `rate_factor` gives.
        weight_decay: Decoupled, and applied only to matrices and kernels whose name ends in "weight".
        kind: With "soap", those matrices that suit it get SOAP. All else gets AdamW.
    """

    def __init__(self, module: Trainee, weight_decay: float, kind: OptimizerName = "adamw") -> None:
        self._betas = BETAS if kind == "soap" else _ADAMW_BETAS
        self._weight_decay = weight_decay
        self._matrices: list[tuple[Soap, float]] = []  # each with its rate factor
        self._groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)  # by rate factor and weight decay
        self._state: dict[Tensor, _AdamState] = {}
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad:
                continue
            factor = module.rate_factor(name)
            if name.endswith("gains"):
                factor *= _GAIN_RATE
            decays = name.endswith("weight") and parameter.ndim > 1
            if kind == "soap" and decays and suits_soap(parameter):
                self._matrices.append((Soap(parameter), factor))
            else:
                own_decay = weight_decay if decays else 0.0
                self._groups[factor, own_decay].append(parameter)
                self._state[parameter] = _AdamState.of(parameter)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them."""
        for matrix, factor in self._matrices:
            matrix.step(learning_rate * factor, self._weight_decay)
        for (factor, weight_decay), group in self._groups.items():
            self._adamw_step(group, learning_rate * factor, weight_decay)

    def _adamw_step(self, group: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        parameters = [parameter for parameter in group if parameter.grad is not None]
        if not parameters:
            return
        states = [self._state[parameter] for parameter in parameters]
        adam(
            params=parameters,
            grads=[parameter.grad for parameter in group if parameter.grad is not None],
            exp_avgs=[state.mean for state in states],
            exp_avg_sqs=[state.mean_square for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state.n_steps for state in states],
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=learning_rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None
