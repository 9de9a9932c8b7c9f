"""Linear discriminant analysis: a closed form, which needs far fewer rows of each class than logistic regression."""

import torch
from torch import Tensor

from treetune.models.ant.linear.design import Design

MOST_INPUTS = 1500


def discriminant_weights(design: Design, n_classes: int) -> Tensor:
    """Return the weights whose scores are each class's log likelihood, if classes are Gaussians of one shape.

    Codes get no weight, and the classes' shares are left out.
    """
    inputs = design.dense[:, :-1]
    n_rows, n_inputs = inputs.shape
    counts = design.y.bincount(minlength=n_classes)
    sums = inputs.new_zeros(n_classes, n_inputs).index_put_((design.y,), inputs, accumulate=True)
    means = sums / counts.clamp(min=1)[:, None]
    deviations = inputs - means[design.y]
    covariance = (deviations.T @ deviations).double() / max(n_rows - n_classes, 1)
    # As if each input had had a row of its own, which keeps a wide or redundant table's covariance invertible.
    covariance.diagonal().add_(float(covariance.trace()) / n_rows + 1e-6)
    slopes = torch.linalg.solve(covariance, means.double().T).T.float()
    offsets = -(slopes * means).sum(1, keepdim=True) / 2
    offsets = torch.where(counts[:, None] > 0, offsets, offsets.min())
    weights = torch.cat([slopes, offsets / design.dense[0, -1], slopes.new_zeros(n_classes, design.n_codes)], 1)
    return weights - weights.mean(0)  # what all classes share changes no answer, and would be penalised
