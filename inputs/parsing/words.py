"""The words of a column: its vocabulary, and each cell as codes into it."""

import math
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import distinct_values, is_gap_among_words, text_of

MAX_WORDS = 20_000
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese put no space between words
WORD_PATTERN = rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+"
_WORD = re.compile(WORD_PATTERN)
_LEAST_ROWS = 2
_COUNTED_CHARACTERS = 5_000_000
_MAX_SLOTS = 256
_LEAST_SLOT_LIMIT = 16
_MAX_SLOT_CELLS = 30_000_000


class Vocabulary(NamedTuple):
    """The words that a column is read by."""

    words: tuple[str, ...] = ()
    """Words and pairs of neighbouring words, the commonest first."""
    n_slots: int = 0
    """How many of them are kept of one cell."""


def words_of(text: str) -> list[str]:
    """List a text's distinct words, in lower case, and then its distinct pairs of neighbouring words."""
    words = _WORD.findall(text.casefold())
    return list(dict.fromkeys([*words, *map(" ".join, pairwise(words))]))


def distinct_texts(cells: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each cell's index into the column's distinct texts, and those texts. A gap is an empty one."""
    codes, values = distinct_values(cells)
    texts = map(text_of, values)
    return codes, ["" if is_gap_among_words(text) else text for text in texts]


def find_vocabulary(cells: pd.Series) -> Vocabulary:
    """Collect the words that occur in several rows, and not in all. Of a very long column a sample is counted."""
    codes, texts = distinct_texts(cells)
    rows_by_text = np.bincount(codes, minlength=len(texts)).tolist()
    sample = slice(None, None, max(1, math.ceil(sum(map(len, texts)) / _COUNTED_CHARACTERS)))
    counted = [(words_of(text), n_rows) for text, n_rows in zip(texts[sample], rows_by_text[sample], strict=True)]
    counts: Counter[str] = Counter()
    for words, n_rows in counted:
        counts.update(words if n_rows == 1 else dict.fromkeys(words, n_rows))
    n_counted = sum(n_rows for _, n_rows in counted)
    telling = [word for word, n_rows in counts.items() if _LEAST_ROWS <= n_rows < n_counted]
    kept = sorted(telling, key=lambda word: (-counts[word], word))[:MAX_WORDS]
    known = set(kept)
    longest = max(len(known.intersection(words)) for words, _ in counted)
    slot_limit = min(_MAX_SLOTS, max(_LEAST_SLOT_LIMIT, _MAX_SLOT_CELLS // len(cells)))
    return Vocabulary(tuple(kept), min(longest, slot_limit))


def match_words(cells: pd.Series, code_of: dict[str, int], n_slots: int) -> NDArray[np.float32]:
    """Return the codes of each cell's first `n_slots` known words, [rows, n_slots]. NaN fills the other slots."""
    codes, texts = distinct_texts(cells)
    slots = np.full((len(texts), n_slots), np.nan, dtype=np.float32)
    for own_slots, text in zip(slots, texts, strict=True):
        known = [code_of[word] for word in words_of(text) if word in code_of][:n_slots]
        own_slots[: len(known)] = known
    return slots[codes]


def text_lengths(cells: pd.Series) -> NDArray[np.float64]:
    """Count each cell's characters. A gap gives NaN."""
    codes, texts = distinct_texts(cells)
    return np.array([len(text) or np.nan for text in texts], dtype=np.float64)[codes]
