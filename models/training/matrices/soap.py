"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of a matrix's gradient covariances.

On a table's small dense layers a step costs a little more than Adam's, and goes several times as far.
"""

import torch
from torch import Tensor

Rate = float | Tensor
"""A tensor for a step in a CUDA graph, which would keep a number as it first was."""

BETAS = (0.9, 0.95)
_LEAST_SIDE = 12
_LONGEST_ROTATED_SIDE = 512
_EARLY_REFRESHES = (1, 2, 4, 10, 20)
_STEPS_A_REFRESH = 40


def suits_soap(parameter: Tensor) -> bool:
    """Say whether `parameter` is a matrix, or one for each head, and not a thin one."""
    return parameter.ndim in (2, 3) and min(parameter.shape[-2:]) >= _LEAST_SIDE


class _Basis:
    """The eigenvectors of the covariance of the gradients' rows.

    They follow it by power iteration, for which a GPU's host need not wait.
    """

    def __init__(self, matrices: Tensor) -> None:
        n_matrices, side, _ = matrices.shape
        self.vectors = torch.eye(side, dtype=matrices.dtype, device=matrices.device).repeat(n_matrices, 1, 1).mT
        self.inverse = self.vectors.mT
        self._covariance = torch.zeros_like(self.vectors)

    def observe(self, gradient: Tensor) -> None:
        self._covariance.baddbmm_(gradient, gradient.mT, beta=BETAS[1])

    def refresh(self, mean: Tensor, squares: Tensor) -> None:
        """Take one step of power iteration, and sort the vectors by their eigenvalues.

        The rows of `mean` are brought into the new basis, and those of `squares` into the new order.
        """
        product = self._covariance @ self.vectors
        eigenvalues = (product * self.vectors).sum(1)
        order = eigenvalues.argsort(dim=1, descending=True, stable=True)
        squares.copy_(squares.gather(1, order[:, :, None].expand_as(squares)))
        scaled = product / product.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
        unrotated_mean = self.vectors @ mean
        # In place, since a CUDA graph reads them where they were.
        self.vectors.copy_(torch.linalg.qr(scaled.gather(2, order[:, None].expand_as(scaled))).Q)
        mean.copy_(self.inverse @ unrotated_mean)


def _refreshes(step: int) -> bool:
    return step in _EARLY_REFRESHES or step % _STEPS_A_REFRESH == 0


def _basis_for(matrices: Tensor) -> _Basis | None:
    return _Basis(matrices) if matrices.shape[1] <= _LONGEST_ROTATED_SIDE else None


class Soap:
    """SOAP's state for one parameter: a matrix, or any stack of them.

    Adam's moments are kept in the eigenbasis, so a step takes four products. A side that is too long to rotate is left
    in its own basis.
    """

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self._matrices = parameter.detach().view(-1, *parameter.shape[-2:])
        self._mean = torch.zeros_like(self._matrices)
        self._squares = torch.zeros_like(self._matrices)
        self._rows = _basis_for(self._matrices)
        self._columns = _basis_for(self._matrices.mT)
        self.n_steps = 0
        # As tensors: torch would wrap and convert a number at each use.
        self._square_decay = self._matrices.new_full((), BETAS[1])
        self._epsilon = self._matrices.new_full((), 1e-9)

    @property
    def next_phase(self) -> int | None:
        """What tells the next step from those with other operations, or None if it refreshes the bases."""
        return None if _refreshes(self.n_steps + 1) else self.n_steps % 2

    def step(self, learning_rate: float, weight_decay: float) -> None:
        """Apply the parameter's gradient, with decoupled weight decay, and clear it."""
        if self.parameter.grad is not None:
            self.apply(*self.advance(learning_rate, weight_decay), weight_decay)

    def advance(self, learning_rate: float, weight_decay: float) -> tuple[float, float]:
        """Count a step, and return its rate and the share of the weights that it keeps."""
        self.n_steps += 1
        bias_correction = (1 - BETAS[1] ** self.n_steps) ** 0.5 / (1 - BETAS[0] ** self.n_steps)
        return learning_rate * bias_correction, 1 - learning_rate * weight_decay

    def apply(self, rate: Rate, kept: Rate, weight_decay: float) -> None:
        """Take the step that `advance` has counted. `kept` already holds the weight decay."""
        if self.parameter.grad is None:
            return
        gradient = self.parameter.grad.reshape(self._mean.shape)
        self.parameter.grad = None
        self._follow(gradient)
        rotated = self._rotated(gradient)
        self._mean.lerp_(rotated, 1 - BETAS[0])
        self._squares.mul_(self._square_decay).addcmul_(rotated, rotated, value=1 - BETAS[1])
        self._descend(self._mean / self._squares.sqrt().add_(self._epsilon), rate, kept)

    def _follow(self, gradient: Tensor) -> None:
        """Let the bases follow the gradients."""
        if self.n_steps % 2:  # every second gradient tells as much, at half the cost
            if self._rows:
                self._rows.observe(gradient)
            if self._columns:
                self._columns.observe(gradient.mT)
        if _refreshes(self.n_steps):
            if self._rows:
                self._rows.refresh(self._mean, self._squares)
            if self._columns:
                self._columns.refresh(self._mean.mT, self._squares.mT)

    def _rotated(self, matrices: Tensor) -> Tensor:
        if self._rows:
            matrices = torch.bmm(self._rows.inverse, matrices)
        if self._columns:
            matrices = torch.bmm(matrices, self._columns.vectors)
        return matrices

    def _descend(self, update: Tensor, rate: Rate, kept: Rate) -> None:
        """Scale the weights by `kept`, and subtract `rate` times `update` in their own basis."""
        if self._columns:
            update = torch.bmm(update, self._columns.inverse)
        if isinstance(rate, Tensor) or isinstance(kept, Tensor):
            update = torch.bmm(self._rows.vectors, update) if self._rows else update
            self._matrices.mul_(kept).sub_(update.mul_(rate))
        elif self._rows:
            self._matrices.baddbmm_(self._rows.vectors, update, beta=kept, alpha=-rate)
        else:
            self._matrices.mul_(kept).sub_(update, alpha=rate)
