"""What each of the user's columns adds to an answer."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.monotone import positive_class
from treetune.inputs.schema import TableSchema
from treetune.inputs.targets import Target

Method = Literal["points", "path", "shapley"]
"""A scorecard's own points; the steps of a tree's path and its leaf's terms; or Shapley values."""


@dataclass(frozen=True)
class Effects:
    """Some rows' effects. With `base`, those of a row add up to its answer or, as points, to its total.

    Args:
        method: How they were found.
        base: [N, followed outputs]
        by_column: [N, followed outputs, columns]
        leaves: For a tree, the number that each row's leaf is printed with.
    """

    method: Method
    base: NDArray[np.float64]
    by_column: NDArray[np.float64]
    leaves: NDArray[np.intp] | None = None

    def ranking(self) -> NDArray[np.intp]:
        """Order each row's columns by the size of their effect, the largest first."""
        return np.argsort(-np.abs(self.by_column), axis=2, kind="stable")


def followed_outputs(target: Target, labels: NDArray[np.intp]) -> NDArray[np.intp]:
    """Name for each row the outputs to explain: the positive one of two classes, the label of more, or every target."""
    if len(target.labels) > 2:
        return labels[:, None]
    outputs = [positive_class(target)] if target.labels else range(len(target.names))
    return np.tile(outputs, (len(labels), 1))


def owners_of(schema: TableSchema) -> NDArray[np.intp]:
    """Give each column of the input matrix the place among `schema.inputs` of the one that it comes from."""
    places = np.arange(len(schema.inputs))
    of_features = np.repeat(places, [len(column.features) for column in schema.inputs])
    return np.append(of_features, np.repeat(places, [column.word_slots for column in schema.inputs]))


def take_outputs(values: NDArray[Any], outputs: NDArray[np.intp]) -> NDArray[Any]:
    """Keep each row's followed outputs. [N, outputs, ...] -> [N, followed outputs, ...]"""
    return np.asarray(values[np.arange(len(values))[:, None], outputs])
