"""Fitted scalings and encoded rows, remembered from one trial to the next."""

import copy
import hashlib
import io
import pickle
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from treetune.inputs.dataset import Dataset
from treetune.models.metrics import Aim
from treetune.models.training.device import Device
from treetune.models.training.rows import TrainingData
from treetune.models.training.scaling import Scaling

_MOST_BYTES = 64 * 2**20


@dataclass(frozen=True)
class _Encoding:
    scaling: Scaling
    data: TrainingData | None
    """None for rows that would push out most others, and for those on a GPU, whose memory is the running trial's."""
    n_bytes: int


class Encodings:
    """The latest encodings of one table's folds. Many configs share one, and derived columns take long to fit.

    Args:
        most_bytes: How much memory they may take together.
    """

    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._kept: OrderedDict[bytes, _Encoding] = OrderedDict()  # in the order of their last use

    def encode(
        self, unfitted: Scaling, dataset: Dataset, fold: int, aim: Aim, device: Device
    ) -> tuple[Scaling, TrainingData]:
        """Return `unfitted` as fitted to the fold, which is the caller's to change, and the fold's rows through it."""
        if dataset.problem.input_kind != "table":
            unfitted.fit(dataset, fold, aim)
            return unfitted, unfitted.training_data(dataset, fold, device)
        # An unfitted scaling holds every setting that decides how it is fitted, whichever family made it.
        key = hashlib.sha256(_as_bytes((unfitted, fold, aim, dataset.chosen_training_rows))).digest()
        if key not in self._kept:
            unfitted.fit(dataset, fold, aim)
            data = unfitted.training_data(dataset, fold, device)
            self._keep(key, unfitted, data)
            return unfitted, data
        self._kept.move_to_end(key)
        kept = self._kept[key]
        scaling = copy.deepcopy(kept.scaling)
        if kept.data is None or device.is_gpu:
            return scaling, scaling.training_data(dataset, fold, device)
        return scaling, TrainingData(kept.data.train.to(device), kept.data.validation.to(device))

    def _keep(self, key: bytes, scaling: Scaling, data: TrainingData) -> None:
        n_bytes = len(_as_bytes(scaling))
        with_rows = n_bytes + data.train.n_bytes + data.validation.n_bytes
        if data.device.is_gpu or with_rows > self._most_bytes / 2:
            self._kept[key] = _Encoding(copy.deepcopy(scaling), None, n_bytes)
        else:
            self._kept[key] = _Encoding(copy.deepcopy(scaling), TrainingData(data.train, data.validation), with_rows)
        while sum(kept.n_bytes for kept in self._kept.values()) > self._most_bytes:
            self._kept.popitem(last=False)


class _ValuePickler(pickle.Pickler):
    """Writes a tensor as its values. torch's own way adds the address of its memory."""

    def persistent_id(self, obj: Any) -> Any:
        return (str(obj.dtype), *obj.shape, obj.numpy().tobytes()) if isinstance(obj, Tensor) else None


def _as_bytes(value: object) -> bytes:
    """Write out all that `value` holds, so that equal values give equal bytes."""
    stream = io.BytesIO()
    pickler = _ValuePickler(stream)
    pickler.fast = True  # no references to earlier objects, by which equal values could differ
    pickler.dump(value)
    return stream.getvalue()
