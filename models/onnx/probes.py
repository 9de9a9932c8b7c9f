"""Made-up inputs on which to check an exported graph, since a saved model holds no rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.columns import Column
from treetune.inputs.problem import Text
from treetune.inputs.schema import TableSchema
from treetune.models.model import Model
from treetune.models.predictor import Predictor
from treetune.models.tabular.encoders import QuantileRanks

_N_ROWS = 400
_N_IMAGES = 16
_BLOCKS_A_SIDE = 4
_MISSING_SHARE = 0.05


def make_probes(predictor: Predictor, with_words: bool) -> NDArray[Any]:
    """Make up encoded rows or images, the same ones each time. Rows include gaps, new categories and perhaps words."""
    rng = np.random.default_rng(0)
    if isinstance(predictor.schema, TableSchema):
        features = _rows(predictor.schema.used, _find_ranks(predictor.members), rng)
        texts = predictor.schema.texts if with_words else ()
        return np.hstack([features, *(_words(text, rng) for text in texts)])
    return _images(predictor.schema.shape, rng)


def _images(shape: tuple[int, int, int], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return blocks of colour, with noise on top."""
    channels, height, width = shape
    colours = rng.integers(0, 200, (_N_IMAGES, _BLOCKS_A_SIDE, _BLOCKS_A_SIDE, channels))
    block_rows = np.arange(height) * _BLOCKS_A_SIDE // height
    block_columns = np.arange(width) * _BLOCKS_A_SIDE // width
    blocks = colours[:, block_rows][:, :, block_columns]
    return (blocks + rng.integers(0, 56, blocks.shape)).astype(np.uint8)


def _find_ranks(models: Sequence[Model]) -> QuantileRanks | None:
    """Find the quantiles of the training rows' numbers, which most encoders keep."""
    for model in models:
        for module in model.modules():
            if isinstance(module, QuantileRanks):
                return module
    return None


def _rows(columns: Sequence[Column], ranks: QuantileRanks | None, rng: np.random.Generator) -> NDArray[np.float32]:
    x = np.empty((_N_ROWS, len(columns)), dtype=np.float32)
    numbers = [place for place, column in enumerate(columns) if column.kind != "category"]
    for place, column in enumerate(columns):
        if column.kind == "category":
            x[:, place] = rng.integers(-1, len(column.levels), _N_ROWS)
        elif ranks is None:
            x[:, place] = _numbers_of_any_size(rng)
        else:
            x[:, place] = _numbers_as_in_training(ranks, numbers.index(place), rng)
    x[rng.random(x.shape) < _MISSING_SHARE] = np.nan
    return x


def _words(text: Text, rng: np.random.Generator) -> NDArray[np.float32]:
    """Fill from none to all of each row's slots, the commoner words more often."""
    codes = (text.n_words + 1) ** rng.random((_N_ROWS, text.n_slots)) - 1
    is_filled = np.arange(text.n_slots) < rng.integers(text.n_slots + 1, size=(_N_ROWS, 1))
    return np.where(is_filled, np.floor(codes), np.nan).astype(np.float32)


def _numbers_of_any_size(rng: np.random.Generator) -> NDArray[Any]:
    signs = rng.choice([-1, 1, 1, 1], _N_ROWS)
    return np.asarray(signs * 10 ** rng.uniform(-2, 5, _N_ROWS))


def _numbers_as_in_training(ranks: QuantileRanks, number: int, rng: np.random.Generator) -> NDArray[Any]:
    pieces = rng.integers(int(ranks.n_pieces[number]), size=_N_ROWS)
    starts = ranks.starts[number].numpy()[pieces]
    widths = ranks.widths[number].numpy()[pieces]
    return np.asarray(np.clip(starts + widths * rng.random(_N_ROWS), -1e30, 1e30))
