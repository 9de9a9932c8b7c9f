"""The words of a column: its vocabulary, and each cell as codes into it."""

import math
import re
import unicodedata
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import distinct_values, is_gap_among_words, text_of

MAX_WORDS = 20_000
READ_CHARACTERS = 10_000
"""How far into a cell its words are looked for."""
UNSPACED_SCRIPTS = ((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF))
"""The code points of Thai and Lao, Burmese, Khmer, Japanese and Chinese, where each character counts as a word."""
_UNSPACED = re.compile(f"[{''.join(f'{chr(first)}-{chr(last)}' for first, last in UNSPACED_SCRIPTS)}]")
_UNSPACED_CHARACTERS_A_WORD = 2
_EMOJI_MARK = "\ufe0f"
_LEAST_ROWS = 2
_COUNTED_CHARACTERS = 5_000_000
_MAX_SLOTS = 256
_LEAST_SLOT_LIMIT = 16
_MAX_SLOT_CELLS = 30_000_000
_AMPLE_SLOTS = 32
_WHOLLY_KEPT_SHARE = 0.99  # every row pays for the slots, so a few long cells do not add to them


class Vocabulary(NamedTuple):
    """The words that a column is read by."""

    words: tuple[str, ...] = ()
    """Words and pairs of neighbouring words, the commonest first."""
    n_slots: int = 0
    """How many of them are kept of one cell."""


class _Spacing(dict[int, str]):
    """A table for `str.translate` that leaves words parted by spaces. `re` would part them at a Hindi vowel sign."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if unicodedata.category(character)[0] not in "LMN" or character == _EMOJI_MARK:
            self[code] = " "
        else:
            self[code] = f" {character} " if _UNSPACED.match(character) else character
        return self[code]


_SPACING = _Spacing()


def words_of(text: str) -> list[str]:
    """List a text's distinct words, in lower case, and then its distinct pairs of neighbouring words."""
    words = text[:READ_CHARACTERS].casefold().translate(_SPACING).split()
    return list(dict.fromkeys([*words, *map(" ".join, pairwise(words))]))


def count_spoken_words(text: str) -> float:
    """Count words as a reader would, to whom a path or a key with dashes is one."""
    n_unspaced = 0 if text.isascii() else len(_UNSPACED.findall(text))
    return max(len(text.split()), n_unspaced / _UNSPACED_CHARACTERS_A_WORD)


def distinct_texts(cells: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each cell's index into the column's distinct texts, and those texts. A gap is an empty one."""
    codes, values = distinct_values(cells)
    texts = map(text_of, values)
    return codes, ["" if is_gap_among_words(text) else text for text in texts]


def find_vocabulary(cells: pd.Series) -> Vocabulary:
    """Collect the words that occur in several rows, and not in all. Of a very long column a sample is counted."""
    codes, texts = distinct_texts(cells)
    rows_by_text = np.bincount(codes, minlength=len(texts)).tolist()
    n_characters = sum(min(len(text), READ_CHARACTERS) for text in texts)
    sample = slice(None, None, max(1, math.ceil(n_characters / _COUNTED_CHARACTERS)))
    counted = [(words_of(text), n_rows) for text, n_rows in zip(texts[sample], rows_by_text[sample], strict=True)]
    counts: Counter[str] = Counter()
    for words, n_rows in counted:
        counts.update(words if n_rows == 1 else dict.fromkeys(words, n_rows))
    n_counted = sum(n_rows for _, n_rows in counted)
    telling = [word for word, n_rows in counts.items() if _LEAST_ROWS <= n_rows < n_counted]
    kept = sorted(telling, key=lambda word: (-counts[word], word))[:MAX_WORDS]
    known = set(kept)
    n_known = [len(known.intersection(words)) for words, _ in counted]
    n_wanted = max(_AMPLE_SLOTS, math.ceil(np.quantile(n_known, _WHOLLY_KEPT_SHARE)))
    n_affordable = max(_LEAST_SLOT_LIMIT, _MAX_SLOT_CELLS // len(cells))
    return Vocabulary(tuple(kept), min(max(n_known), n_wanted, n_affordable, _MAX_SLOTS))


def match_words(cells: pd.Series, code_of: dict[str, int], n_slots: int) -> NDArray[np.float32]:
    """Return the codes of each cell's first `n_slots` known words, [rows, n_slots]. NaN fills the other slots."""
    codes, texts = distinct_texts(cells)
    slots = np.full((len(texts), n_slots), np.nan, dtype=np.float32)
    for own_slots, text in zip(slots, texts, strict=True):
        known = [code_of[word] for word in words_of(text) if word in code_of][:n_slots]
        own_slots[: len(known)] = known
    return slots[codes]


def text_lengths(cells: pd.Series) -> NDArray[np.float64]:
    """Count each cell's characters, where the two of a line's end in Windows are one, as in a file. A gap gives NaN."""
    codes, texts = distinct_texts(cells)
    return np.array([len(text) - text.count("\r\n") or np.nan for text in texts], dtype=np.float64)[codes]
