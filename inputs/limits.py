"""The largest tables that are read. Each limit is checked before the memory is spent."""

from treetune.inputs.errors import InputError

MAX_FILE_BYTES = 4 * 2**30
MAX_COLUMNS = 20_000
MAX_CELLS = 2_000_000_000
MAX_WORKBOOK_CELLS = 50_000_000
_ALWAYS_UNPACKED_BYTES = 256 * 2**20
_MAX_PACKING_RATIO = 300  # real tables pack 3 to 100 times, and nothing but padding a thousand


def most_unpacked_bytes(packed: int) -> int:
    return min(MAX_FILE_BYTES, max(_ALWAYS_UNPACKED_BYTES, _MAX_PACKING_RATIO * packed))


def check_unpacked_size(unpacked: int, packed: int, source: object) -> None:
    if unpacked > (limit := most_unpacked_bytes(packed)):
        raise InputError(
            f"{source} unpacks to more than {limit / 2**20:,.0f} MiB, the limit for a file of its size. "
            "Unpack it yourself, or save it as Parquet."
        )


def check_shape(n_rows: int, n_columns: int, source: object, most_cells: int = MAX_CELLS) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Are rows and columns swapped?"
        )
    if n_rows * n_columns > most_cells:
        raise InputError(f"{source} has more than {most_cells:,} cells, which is the limit. Use a sample of its rows.")
