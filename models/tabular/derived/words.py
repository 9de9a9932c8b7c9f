"""What a row's words say about its target: one score for all of them, and a flag for each of the commonest."""

import math
from bisect import bisect_right

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.inputs.problem import Problem, Text
from treetune.models.settings.derived_layout import categories_of
from treetune.models.tabular.derived.cross_fitting import CrossFittedTable, FittingRows
from treetune.models.tabular.derived.means import CategorySlots
from treetune.models.tabular.derived.ridge import cross_fit_ridge

_MOST_FITTED_VALUES = 3_000_000  # words of all rows, times scores
_CATEGORY_EMPHASIS = 0.3  # about that of one word in a title


class WordSlots(nn.Module):
    """A slot of its own for each word of each text. Slot 0 stands for no word, and the first text's words follow."""

    offsets: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.texts = problem.texts
        self.starts = np.cumsum([1, *(text.n_words for text in self.texts)]).tolist()
        self.n_slots = self.starts[-1]
        offsets = np.repeat(self.starts[:-1], [text.n_slots for text in self.texts])
        self.register_buffer("offsets", torch.tensor(offsets, dtype=torch.float32), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the slot of each of a row's words. [B, columns] -> [B, the slots of all texts]"""
        codes = x[:, self.texts[0].first_slot :]
        return torch.where(codes.isnan(), 0.0, codes + self.offsets).long()

    def emphasis(self, x: Tensor) -> Tensor:
        """Weigh the words so that each text's have a norm of one, however long it is. The shape is `forward`'s."""
        weights = []
        for text in self.texts:
            is_filled = (~x[:, text.slots].isnan()).float()
            weights.append(is_filled * is_filled.sum(1, keepdim=True).clamp(min=1).rsqrt())
        return torch.cat(weights, 1)


class WordScore(nn.Module):
    """A ridge regression of the targets on all words and categories. `table` has the words' weights first."""

    def __init__(self, problem: Problem, n_scores: int) -> None:
        super().__init__()
        self.words = WordSlots(problem)
        places = categories_of(problem)
        self.categories = CategorySlots(problem, places) if places else None
        n_category_slots = self.categories.n_slots if self.categories else 0
        self.table = CrossFittedTable(self.words.n_slots + n_category_slots, n_scores)

    def fit(self, rows: FittingRows) -> None:
        self.table.fill(rows.remember("word score", lambda: self._fits(rows)))

    def forward(self, x: Tensor, parts: Tensor | None) -> Tensor:
        """[B, columns] -> [B, scores]"""
        slots, inputs = self._inputs(x)
        scores: Tensor = (self.table(slots, parts) * inputs[..., None]).sum(1)
        return scores

    def _inputs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slots that each row fills, and with what value."""
        slots = self.words(x)
        inputs = self.words.emphasis(x)
        if self.categories is None:
            return slots, inputs
        category_slots = self.categories(x) + self.words.n_slots
        category_inputs = torch.full_like(category_slots, _CATEGORY_EMPHASIS, dtype=inputs.dtype)
        return torch.cat([slots, category_slots], 1), torch.cat([inputs, category_inputs], 1)

    def _fits(self, rows: FittingRows) -> NDArray[np.float32]:
        from scipy.sparse import csr_array  # a model that only predicts is spared the import

        slots, inputs = (tensor.numpy() for tensor in self._inputs(rows.x))
        n_values = np.count_nonzero(inputs) * rows.targets.shape[1]
        sample = slice(None, None, max(1, math.ceil(n_values / _MOST_FITTED_VALUES)))
        filled = inputs[sample].nonzero()
        shape = len(inputs[sample]), len(self.table.values)
        design = csr_array((inputs[sample][filled], (filled[0], slots[sample][filled])), shape)
        return cross_fit_ridge(design, rows.targets[sample], rows.is_fitted_on[sample])


class WordFlags(nn.Module):
    """For each of the commonest words: 0 where a row has it and -1 where not, as a category of one value.

    `flag_of` holds each word slot's flag, counted from 1, or 0.
    """

    flag_of: Tensor

    def __init__(self, problem: Problem, n_flags: int) -> None:
        super().__init__()
        self.words = WordSlots(problem)
        self._n_flags = n_flags
        self.register_buffer("flag_of", torch.zeros(self.words.n_slots, dtype=torch.int32))

    def fit(self, rows: FittingRows) -> None:
        counts = self.words(rows.x).flatten().bincount(minlength=len(self.flag_of))
        chosen = 1 + counts[1:].argsort(descending=True, stable=True)[: self._n_flags]
        self.flag_of[chosen] = torch.arange(1, self._n_flags + 1, dtype=torch.int32)

    def flagged_words(self) -> list[tuple[Text, int]]:
        """List the text and the code of each flag's word."""
        slots = self.flag_of.argsort()[-self._n_flags :].tolist()
        numbers = [bisect_right(self.words.starts, slot) - 1 for slot in slots]
        return [
            (self.words.texts[text], slot - self.words.starts[text]) for text, slot in zip(numbers, slots, strict=True)
        ]

    def forward(self, x: Tensor, parts: Tensor | None) -> Tensor:
        """[B, columns] -> [B, flags]"""
        flags = self.flag_of[self.words(x)].long()
        return x.new_full((x.shape[0], self._n_flags + 1), -1.0).scatter(1, flags, 0.0)[:, 1:]
