"""When several modules train faster as one batched model. `benchmarks/stacking.py` measures it."""

import torch
from torch import Tensor

from treetune.models.training.neural_tree import Trainee
from treetune.models.training.rows import Rows

_MOST_STEP_BYTES = 2_500_000


def stacking_pays(module: Trainee, rows: Rows, batch_size: int, n_modules: int) -> bool:
    """Say whether `n_modules` modules like this one, each with rows like these, should train as one.

    Stacking shares the fixed cost of each operation. On a GPU that is most of a small model's time. On a CPU it counts
    only while the tensors are small, and larger ones fall out of the cache. No clock is read, so a seed always gives
    the same model.
    """
    if n_modules < 2 or n_modules * rows.n_bytes > rows.device.room_for_data:
        return False
    return rows.device.is_gpu or step_bytes(module, rows, batch_size) <= _MOST_STEP_BYTES


def step_bytes(module: Trainee, rows: Rows, batch_size: int) -> int:
    """Put `module` in eval mode, and count the bytes that one batch's loss keeps for its backward pass."""
    sizes = []

    def count(tensor: Tensor) -> None:
        sizes.append(tensor.nbytes)

    batch = rows.fetch(torch.arange(min(batch_size, rows.n)))
    with torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
        module.eval().loss(batch)
    return sum(sizes)
