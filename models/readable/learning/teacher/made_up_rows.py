"""Rows made up between near neighbours, much as in MUNGE (Buciluă et al., 2006)."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from treetune.inputs.problem import Problem
from treetune.models.readable.learning.binning import Floats, Index

_BLOCK_ROWS = 128  # a row's neighbour is the nearest of so many, drawn at random
_SWAPPED_SHARE = 0.4
_MAX_DISCRETE_VALUES = 20


def make_up_rows(
    x: NDArray[np.float32], n_rows: int, problem: Problem, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Make up `n_rows` rows, each from a row of `x` and a similar one.

    A continuous cell lies somewhere between the two rows' cells. Any other is copied from one of them.
    """
    ranks = []
    is_continuous = []
    for feature, values in zip(problem.features, x.T, strict=True):
        distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks.append((counts.cumsum() - counts / 2)[inverse])  # equal values share their middle rank
        is_continuous.append(not feature.n_categories and len(distinct) > _MAX_DISCRETE_VALUES)
    rows, neighbours = _neighbour_pairs(np.column_stack(ranks) / len(x), n_rows, rng)
    first = x[rows]
    second = x[neighbours]

    blended = first + rng.uniform(0, 1, first.shape).astype(np.float32) * (second - first)
    copied = np.where(rng.random(first.shape) < _SWAPPED_SHARE, second, first)
    # A zero is often a state of its own, such as "none", and not the end of a range.
    can_blend = np.array(is_continuous) & (first != 0) & (second != 0) & ~np.isnan(blended)
    return np.asarray(np.where(can_blend, blended, copied))


def _neighbour_pairs(points: Floats, n_pairs: int, rng: np.random.Generator) -> tuple[Index, Index]:
    """Draw rows, each about equally often, in blocks. Return them, and the nearest other row in each one's block."""
    block_size = min(_BLOCK_ROWS, len(points))
    n_blocks = math.ceil(n_pairs / block_size)
    n_drawn = n_blocks * block_size
    shuffles = [rng.permutation(len(points)) for _ in range(math.ceil(n_drawn / len(points)))]
    blocks = np.concatenate(shuffles)[:n_drawn].reshape(n_blocks, block_size)
    block_points = torch.from_numpy(points[blocks]).float()
    distances = torch.cdist(block_points, block_points) + 1e6 * torch.eye(block_size)  # none is its own neighbour
    neighbours = np.take_along_axis(blocks, distances.argmin(2).numpy(), 1)
    return blocks.ravel()[:n_pairs], neighbours.ravel()[:n_pairs]
