"""An order of a column's categories, so that one threshold can split them into two sets. Imports no torch."""

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.preparing.relevance import group_sums

_PRIOR_ROWS = 10  # imagined rows of no effect, which keep a rare category from the ends of the order


def category_effects(codes: NDArray[np.intp], targets: NDArray[np.float64], n_codes: int) -> NDArray[np.float64]:
    """Return each category's effect: its mean target, along the direction in which those means differ most.

    Args:
        codes: Each row's category, from 0 to `n_codes` - 1.
        targets: Centred columns [N, targets], as `target_matrix` gives them.
        n_codes: How many categories there are. One that no row has gets an effect of 0.
    """
    counts = np.bincount(codes, minlength=n_codes)[:, None]
    means = group_sums(codes, targets, n_codes) / (counts + _PRIOR_ROWS)
    main_direction = np.linalg.svd(means * np.sqrt(counts), full_matrices=False).Vh[0]
    return np.asarray(means @ main_direction)


def category_positions(codes: NDArray[np.intp], targets: NDArray[np.float64], n_codes: int) -> NDArray[np.float64]:
    """Spread the categories evenly over [0, 1], in the order of `category_effects`, whose arguments it takes.

    One that no row has lies where the effect is 0.
    """
    effects = category_effects(codes, targets, n_codes)
    seen = np.unique(codes)
    seen = seen[np.argsort(effects[seen], kind="stable")]
    spread = np.linspace(0, 1, len(seen))
    positions = np.full(n_codes, np.interp(0.0, effects[seen], spread))
    positions[seen] = spread
    return positions
