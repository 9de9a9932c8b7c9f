"""The largest inputs that are read. Each limit is checked before the memory is spent."""

from treetune.inputs.errors import InputError, TooLargeError
from treetune.inputs.files.memory import memory_limit

MAX_FILE_BYTES = 4 * 2**30
MAX_COLUMNS = 20_000
MAX_CELLS = 2_000_000_000
MAX_WORKBOOK_CELLS = 50_000_000
_ALWAYS_UNPACKED_BYTES = 256 * 2**20
_MAX_PACKING_RATIO = 300  # real tables pack 3 to 100 times, and nothing but padding a thousand
_ALWAYS_UNPACKED_CELLS = 20_000_000
_MAX_CELLS_A_PACKED_BYTE = 150
_LINES_OF_A_SHEET = 2**20 + 1  # a spreadsheet may save all of its empty rows
_MEMORY_SHARE = 0.4  # a job holds its data twice: as a file, and in Ray's store
_COPIES_OF_A_FILE = 3  # as bytes, as text and as cells
_BYTES_A_CELL = 8  # while a table is read; 4 afterwards


def room_for_data() -> float:
    """Return how many bytes of this machine's memory a job's data may take."""
    return _MEMORY_SHARE * memory_limit()


def require_memory(n_bytes: int, what: object, remedy: str) -> None:
    """Refuse `what` if its `n_bytes` are too much for this machine. The message ends with `remedy`."""
    limit = room_for_data()
    if n_bytes > limit:
        raise TooLargeError(f"{what} would take {n_bytes / 1e9:.1f} GB, and {limit / 1e9:.1f} GB fit here. {remedy}")


def check_file_fits(n_bytes: int, source: object) -> None:
    """Refuse to read so many bytes in one piece, if they are over the limit or too many for this machine's memory."""
    remedy = "Save it as Parquet, or use a sample of its rows."
    if n_bytes > MAX_FILE_BYTES:
        raise TooLargeError(f"{source} holds over {MAX_FILE_BYTES // 2**30} GiB, the limit. {remedy}")
    require_memory(_COPIES_OF_A_FILE * n_bytes, source, remedy)


def check_table_fits(n_rows: int, n_columns: int, source: object) -> None:
    """Refuse a table that is over the limits, or too large for this machine's memory."""
    check_shape(n_rows, n_columns, source)
    require_memory(_BYTES_A_CELL * n_rows * n_columns, source, "Use a sample of its rows.")


def check_words_fit(n_rows: int, width: int) -> None:
    """Refuse a table that is too large for this machine's memory once its words' slots bring it to `width`."""
    remedy = "Use fewer rows or, in a search, leave a text out with --column NAME=ignored."
    require_memory(_BYTES_A_CELL * n_rows * width, "The table with its words", remedy)


def check_unpacked_size(unpacked: int, packed: int, source: object) -> None:
    """Refuse a file whose `packed` bytes have become too many `unpacked` ones."""
    check_packing_ratio(unpacked, packed, source)
    check_file_fits(unpacked, source)


def check_packing_ratio(unpacked: int, packed: int, source: object) -> None:
    """Refuse a file that unpacks to far more than any real table of its size."""
    limit = max(_ALWAYS_UNPACKED_BYTES, _MAX_PACKING_RATIO * packed)
    if unpacked > limit:
        raise InputError(
            f"{source} unpacks to more than {limit / 2**20:,.0f} MiB, the limit for a file of its size. "
            "Unpack it yourself, or save it as Parquet."
        )


def check_packed_cells(n_cells: int, packed: int, source: object) -> None:
    """Refuse a file that unpacks to far more cells than any real table of its size."""
    if n_cells > max(_ALWAYS_UNPACKED_CELLS, _MAX_CELLS_A_PACKED_BYTE * packed):
        raise InputError(
            f"{source} unpacks to over {n_cells:,} cells and lines, too many for a file of its size. "
            "Remove its empty lines, or unpack it yourself."
        )


def check_not_mostly_empty(text: str, separator: str, source: object) -> None:
    """Refuse a text of millions of lines that hold next to nothing."""
    n_lines = text.count("\n")
    if n_lines > _LINES_OF_A_SHEET and len(text) - sum(map(text.count, {*'\n "', separator})) < n_lines / 2:
        raise InputError(f"{source} has {n_lines:,} lines, and most of them are empty. Remove those.")


def check_shape(n_rows: int, n_columns: int, source: object, most_cells: int | None = None) -> None:
    """Refuse a table that has too many columns or cells. One beyond a reader's own `most_cells` cannot be sampled."""
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Are rows and columns swapped?"
        )
    limit = most_cells or MAX_CELLS
    if n_rows * n_columns > limit:
        kind = InputError if most_cells else TooLargeError
        raise kind(f"{source} has more than {limit:,} cells, which is the limit. Use a sample of its rows.")
