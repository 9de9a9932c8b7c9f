"""Many ridge regressions on one sparse matrix, solved together by conjugate gradients."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PENALTIES = np.array([0.1, 0.4, 1.6, 6.4, 25.0, 100.0], dtype=np.float32)
_MOST_STEPS = 40
_TOLERANCE = 1e-5  # of the squared residual


def cross_fit_ridge(design: "csr_array", targets: NDArray[Any], is_fitted_on: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Fit the weights [fits, inputs, targets] of each set of rows, at the penalty that the first fit validates best.

    Args:
        design: The inputs, [N, inputs].
        targets: Centred, [N, targets].
        is_fitted_on: The rows of each fit, [N, fits].
    """
    is_seen = is_fitted_on[:, 0]
    tried = _solve(design, targets[:, :2], is_seen[:, None].repeat(len(_PENALTIES), axis=1), _PENALTIES)
    held_out = design[~is_seen]
    errors = [np.square(held_out @ weights - targets[~is_seen, :2]).sum() for weights in tried]
    penalties = np.full(is_fitted_on.shape[1], _PENALTIES[np.argmin(errors)])
    return _solve(design, targets, is_fitted_on, penalties)


def _solve(
    design: "csr_array", targets: NDArray[Any], is_fitted_on: NDArray[np.bool_], penalties: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Solve the normal equations of every fit and target side by side, each in a column of its own."""
    n_fits = len(penalties)
    n_targets = targets.shape[1]
    transposed = design.T.tocsr()
    mask = is_fitted_on.repeat(n_targets, axis=1).astype(np.float32)
    penalty = penalties.repeat(n_targets)
    diagonal = transposed.power(2) @ mask + penalty
    residual = transposed @ (mask * np.tile(targets.astype(np.float32), n_fits))
    weights = np.zeros_like(residual)
    direction = residual / diagonal
    size = (residual * direction).sum(0)
    small_enough = _TOLERANCE * size
    for _ in range(_MOST_STEPS):
        if (size <= small_enough).all():
            break
        product = transposed @ (mask * (design @ direction)) + penalty * direction
        step = size / np.maximum((direction * product).sum(0), 1e-30)
        weights += step * direction
        residual -= step * product
        scaled = residual / diagonal
        previous_size = np.maximum(size, 1e-30)
        size = (residual * scaled).sum(0)
        direction = scaled + size / previous_size * direction
    return np.asarray(weights.reshape(-1, n_fits, n_targets).transpose(1, 0, 2))
