"""Whether labelled rows are new to a model. On its own training rows it looks better than it is."""

import math
from typing import NamedTuple

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.preparing.splits import duplicate_groups
from treetune.search.errors import ClusterError
from treetune.search.evaluation.named_model import NamedModel

_BEYOND_CHANCE = 4.0  # standard deviations


class Overlap(NamedTuple):
    """How many rows equal one of a job's own in inputs and target, and whether that is more than new rows would."""

    n_rows: int
    is_beyond_chance: bool


def overlap_with_training(model: NamedModel, examples: Examples) -> Overlap | None:
    """Compare rows that the model's schema has encoded with its job's, or return None if that job is gone."""
    if model.job is None:
        return None
    try:
        with model.job.files() as folder:
            own = Dataset.load(folder.dataset).examples
            both = own.followed_by(examples)
    except (FileNotFoundError, ClusterError):  # it is being deleted
        return None
    groups = duplicate_groups(both)
    copies = np.bincount(groups[: len(own.y)], minlength=groups.max() + 1)
    n_seen = int(np.count_nonzero(copies[groups[len(own.y) :]]))
    # Where few kinds of row exist, a new one is as likely to be known as a training row is to have a copy.
    chance = 1 - int(np.count_nonzero(copies == 1)) / len(own.y)
    n_rows = len(examples.y)
    spread = math.sqrt(n_rows * chance * (1 - chance) * (1 + n_rows / len(own.y)))
    return Overlap(n_seen, n_seen > n_rows * chance + _BEYOND_CHANCE * spread)
