"""Some of a job's images, where the features of all would not fit."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.dataset import Dataset

_LEAST_IMAGES = 1_000
_LEAST_IMAGES_A_CLASS = 20


def least_sample(dataset: Dataset) -> int:
    """Count the images below which a search is not worth its time, however short that is."""
    return min(len(dataset.folds), max(_LEAST_IMAGES, _LEAST_IMAGES_A_CLASS * dataset.problem.n_outputs))


def sampled_rows(dataset: Dataset, n_images: int, seed: int) -> NDArray[np.intp]:
    """Draw about so many rows, the same share of each class in each fold. Those that check a logged model stay."""
    y = dataset.examples.y
    strata = pd.DataFrame({"fold": dataset.folds, "class": y if y.ndim == 1 else 0}).sample(frac=1, random_state=seed)
    by_stratum = strata.groupby(["fold", "class"])["fold"]
    is_drawn = by_stratum.cumcount() < by_stratum.transform("size") * n_images / len(y)
    return np.union1d(strata.index[is_drawn], dataset.sample_rows())
