"""Shapley values of any model of a table, by walks from reference rows to the row that is explained."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.models.answers.effects import Effects, take_outputs

_BATCH_VALUES = 4_000_000

Predict = Callable[[NDArray[Any]], NDArray[np.float64]]


def shapley_effects(
    predict: Predict,
    x: NDArray[Any],
    outputs: NDArray[np.intp],
    references: NDArray[Any],
    owners: NDArray[np.intp],
    seed: int = 0,
) -> Effects:
    """Estimate each column's Shapley value. They add up exactly, and a row's do not depend on the other rows.

    A walk puts the row's cells into a reference row one column at a time, and credits each with the change that it
    makes. Each reference is walked in a random order and in its reverse, which is exact for effects of pairs.

    Args:
        predict: The model.
        x: The rows to explain, encoded.
        outputs: Those to follow, for each row.
        references: Encoded rows. The base is the mean answer to them.
        owners: For each column of `x`, the user's column that it belongs to.
        seed: That of the orders.
    """
    walks = _Walks(references, owners, seed)
    starts = predict(walks.references)
    n_rows = max(1, _BATCH_VALUES // max(walks.n_steps * max(x.shape[1], starts.shape[1]), 1))
    by_column = np.empty((*outputs.shape, walks.n_columns))
    for first in range(0, len(x), n_rows):
        rows = slice(first, first + n_rows)
        by_column[rows] = walks.credits(predict, x[rows], outputs[rows], starts)
    return Effects("shapley", starts.mean(axis=0)[outputs], by_column)


class _Walks:
    """The same walks for every row: each one's reference, and each column's turn in it."""

    def __init__(self, references: NDArray[Any], owners: NDArray[np.intp], seed: int) -> None:
        self.n_columns = int(owners.max()) + 1
        forwards = np.random.default_rng(seed).permuted(
            np.tile(np.arange(self.n_columns), (len(references), 1)), axis=1
        )
        self.references = np.concatenate([references, references])
        self._turns = np.concatenate([forwards, self.n_columns - 1 - forwards])
        self._owners = owners
        self.n_steps = len(self._turns) * (self.n_columns - 1)

    def credits(
        self, predict: Predict, x: NDArray[Any], outputs: NDArray[np.intp], starts: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return each column's mean change over the walks, [rows, followed outputs, columns]."""
        answers = np.empty((*outputs.shape, len(self._turns), self.n_columns + 1))
        answers[..., 0] = starts.T[outputs]
        answers[..., -1] = take_outputs(predict(x), outputs)[..., None]
        size = max(1, _BATCH_VALUES // x.size)
        for first in range(0, self.n_steps, size):
            walk, turn = np.divmod(np.arange(first, min(first + size, self.n_steps)), self.n_columns - 1)
            is_taken = self._turns[walk][:, self._owners] <= turn[:, None]
            mixed = np.where(is_taken, x[:, None], self.references[walk])
            predicted = predict(mixed.reshape(-1, x.shape[1])).reshape(len(x), len(walk), -1)
            answers[:, :, walk, turn + 1] = take_outputs(predicted.swapaxes(1, 2), outputs)
        changes = np.diff(answers, axis=3)
        return np.asarray(np.take_along_axis(changes, self._turns[None, None], axis=3).mean(axis=2))
