"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of a matrix's gradient covariances.

On a table's small dense layers a step costs a little more than Adam's, and goes several times as far.
"""

import torch
from torch import Tensor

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
        self.vectors = torch.eye(side, device=matrices.device).repeat(n_matrices, 1, 1)
        self._covariance = torch.zeros_like(self.vectors)

    def observe(self, gradient: Tensor) -> None:
        self._covariance.baddbmm_(gradient, gradient.mT, beta=BETAS[1])

    def refresh(self, squares: Tensor) -> None:
        """Take one step of power iteration. Sort the vectors by their eigenvalues, and the rows of `squares` too."""
        product = self._covariance @ self.vectors
        eigenvalues = (product * self.vectors).sum(1)
        order = eigenvalues.argsort(dim=1, descending=True, stable=True)
        squares.copy_(squares.take_along_dim(order[:, :, None], 1))
        scaled = product / product.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
        self.vectors = torch.linalg.qr(scaled.take_along_dim(order[:, None], 2)).Q


def _basis_for(matrices: Tensor) -> _Basis | None:
    return _Basis(matrices) if matrices.shape[1] <= _LONGEST_ROTATED_SIDE else None


class Soap:
    """SOAP's state for one parameter. A side that is too long to rotate is left in its own basis."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self._matrices = parameter.detach().view(-1, *parameter.shape[-2:])
        self._mean = torch.zeros_like(self._matrices)
        self._squares = torch.zeros_like(self._matrices)
        self._rows = _basis_for(self._matrices)
        self._columns = _basis_for(self._matrices.mT)
        self._n_steps = 0

    def step(self, learning_rate: float, weight_decay: float) -> None:
        """Apply the parameter's gradient, with decoupled weight decay, and clear it."""
        if self.parameter.grad is None:
            return
        gradient = self.parameter.grad.reshape(self._mean.shape)
        self.parameter.grad = None
        self._n_steps += 1
        if self._rows:
            self._follow(self._rows, gradient, self._squares)
        if self._columns:
            self._follow(self._columns, gradient.mT, self._squares.mT)
        self._mean.lerp_(gradient, 1 - BETAS[0])
        self._squares.lerp_(self._rotated(gradient).square(), 1 - BETAS[1])
        rotated_update = self._rotated(self._mean) / self._squares.sqrt().add_(1e-9)
        update = self._rotated_back(rotated_update)
        bias_correction = (1 - BETAS[1] ** self._n_steps) ** 0.5 / (1 - BETAS[0] ** self._n_steps)
        self._matrices.mul_(1 - learning_rate * weight_decay).sub_(update, alpha=learning_rate * bias_correction)

    def _follow(self, basis: _Basis, gradient: Tensor, squares: Tensor) -> None:
        if self._n_steps % 2:  # every second gradient tells as much, at half the cost
            basis.observe(gradient)
        if self._n_steps in _EARLY_REFRESHES or self._n_steps % _STEPS_A_REFRESH == 0:
            basis.refresh(squares)

    def _rotated(self, matrices: Tensor) -> Tensor:
        if self._rows:
            matrices = torch.bmm(self._rows.vectors.mT, matrices)
        if self._columns:
            matrices = torch.bmm(matrices, self._columns.vectors)
        return matrices

    def _rotated_back(self, matrices: Tensor) -> Tensor:
        if self._rows:
            matrices = torch.bmm(self._rows.vectors, matrices)
        if self._columns:
            matrices = torch.bmm(matrices, self._columns.vectors.mT)
        return matrices
