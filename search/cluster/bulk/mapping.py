"""One function over all pieces, on all workers."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from treetune.inputs.errors import InputError
from treetune.search.execution.admission import live_nodes
from treetune.workers.process import restore_home

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def count_cores() -> int:
    """Count the cores that the cluster has, or may get from its autoscaler."""
    return int(sum(node.cpus for node in live_nodes()))


def map_pieces(work: Callable[[int, Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
    """Yield what `work` makes of each piece and its number, in their order. If a worker dies, its piece is repeated.

    Raises:
        InputError: `work` raised it.
    """
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.execution_options.preserve_order = True

    def run(row: dict[str, Any]) -> dict[str, bytes]:
        restore_home()
        try:
            return {"result": pickle.dumps(work(*pickle.loads(row["piece"])))}
        except InputError as error:  # raised here, it would arrive wrapped in Ray's tracebacks
            return {"result": pickle.dumps(error)}

    items = [{"piece": pickle.dumps(numbered)} for numbered in enumerate(pieces)]
    for row in ray.data.from_items(items, override_num_blocks=len(items)).map(run).iter_rows():
        result = pickle.loads(row["result"])
        if isinstance(result, InputError):
            raise result
        yield result
