"""A named card as lines of text, which a person can follow and a program can parse."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from treetune.models.base.notation import name_text, number_text, quoted
from treetune.models.scorecard.naming import Json, label_parts

_INDENT = "  "
_LABEL_WIDTH = 80

PointsWriter = Callable[[float, int], str]
"""Writes the points of the output with a given index."""


def points_writer(card: Json) -> PointsWriter:
    """Return what writes points with their sign and all their digits. Those of one output have as many decimals."""
    rows = [card["base"], *(cell["points"] for term in card["terms"] for cell in term["cells"])]
    decimals = [max(map(_n_decimals, points)) for points in zip(*rows, strict=True)]

    def write(points: float, output: int) -> str:
        digits = f"{abs(points):.{decimals[output]}f}"
        if not float(digits):
            return digits
        return f"{'-' if points < 0 else '+'}{digits}"

    return write


def output_names(card: Json) -> list[str]:
    """Write the name of each class or target that gets points."""
    return list(map(name_text if card["kind"] == "targets" else quoted, card["outputs"]))


def total_names(card: Json) -> list[str]:
    """Say what each sum of points is."""
    openings = {"targets": "", "scores": "score of ", "log_odds": "log-odds of ", "whole_points": "score for "}
    return [openings[card["kind"]] + name for name in output_names(card)]


def card_lines(card: Json) -> list[str]:
    """Write the whole card: the base, and then a table for each term."""
    write = points_writer(card)
    lines = [f"base {name} = {write(card['base'][output], output)}" for output, name in enumerate(total_names(card))]
    for term in card["terms"]:
        columns = " by ".join(name_text(axis["column"]) for axis in term["axes"])
        lines.append(f"term {term['term']}: {columns}")
        table = _one_column_lines if len(term["axes"]) == 1 else _pair_lines
        lines += [_INDENT + line for line in table(term, output_names(card), write)]
    return lines


def reading_notes(card: Json) -> list[str]:
    """Say what the lines leave unsaid."""
    bins = [one_bin for term in card["terms"] for axis in term["axes"] for one_bin in axis["bins"]]
    notes = [f"Start from the base, and from each term add the points of the row's bin. {_meaning(card)}"]
    details = []
    if any(one_bin["numbers"] for one_bin in bins):
        details.append('"Up to" includes its number, and "over" does not.')
    if any(one_bin["other_values"] for one_bin in bins):
        details.append('"Any other value" is every category that the term does not list, a new one too.')
    if details:
        notes.append(" ".join(details))
    if card["kind"] == "whole_points":
        notes.append(_rounding_note(card["scale"]))
    return notes


def column_letters(index: int) -> str:
    """Name a grid's column as a spreadsheet does: A to Z, then AA."""
    before, last = divmod(index, 26)
    return (column_letters(before - 1) if before else "") + chr(ord("A") + last)


def _meaning(card: Json) -> str:
    if card["kind"] == "targets":
        return "The sum is the prediction."
    if card["kind"] == "scores":
        return "Each class has its own sum, and its probability is in proportion to exp(sum)."
    (name,) = output_names(card)
    if card["kind"] == "log_odds":
        return f"A sum of x means that {name} has the probability 1 / (1 + exp(-x))."
    scale = card["scale"]
    return (
        f"A higher score favours {name}. At {number_text(scale['base_score'])} its odds are "
        f"{number_text(scale['base_odds'])} to 1, and {number_text(scale['points_to_double'])} more points double them."
    )


def _rounding_note(scale: Json) -> str:
    # The bounds are rounded up, so that they hold as they are printed.
    points = Decimal(scale["largest_gap"]).quantize(Decimal("0.1"), "ROUND_CEILING")
    percent = Decimal(100 * scale["largest_probability_gap"]).quantize(Decimal("0.1"), "ROUND_CEILING")
    return (
        f"Rounding to whole points moves a row's score by about {scale['typical_gap']:.1f} and by at most {points} "
        f"points from the model's, which is at most {percent} percentage points of probability. `predict` and the "
        "held-out figures use the unrounded points."
    )


def _one_column_lines(term: Json, outputs: Sequence[str], write: PointsWriter) -> Iterator[str]:
    header = [*(["points"] if len(outputs) == 1 else outputs), "rows"]
    rows = [
        [*(write(points, output) for output, points in enumerate(cell["points"])), f"{cell['rows']:,}"]
        for cell in term["cells"]
    ]
    return _grid_lines(header, rows, term["axes"][0])


def _pair_lines(term: Json, outputs: Sequence[str], write: PointsWriter) -> Iterator[str]:
    """Write a key to the second column's bins, and then a grid for each output, with a line for each of the first's."""
    down, across = term["axes"]
    width = len(across["bins"])
    header = list(map(column_letters, range(width)))
    for letters, one_bin in zip(header, across["bins"], strict=True):
        yield from _labelled(f"{letters}: {name_text(across['column'])} ", one_bin)
    for output, name in enumerate(outputs):
        if len(outputs) > 1:
            yield f"points of {name}:"
        texts = [write(cell["points"][output], output) for cell in term["cells"]]
        yield from _grid_lines(header, [texts[start : start + width] for start in range(0, len(texts), width)], down)


def _grid_lines(header: list[str], rows: list[list[str]], axis: Json) -> Iterator[str]:
    """Write a line for each bin. Its label comes last, so that a long one does not push the numbers apart."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def aligned(texts: list[str]) -> str:
        return "".join(f"{text:>{width}}  " for text, width in zip(texts, widths, strict=True))

    yield aligned(header) + name_text(axis["column"])
    for row, one_bin in zip(rows, axis["bins"], strict=True):
        yield from _labelled(aligned(row), one_bin)


def _labelled(start: str, one_bin: Json) -> Iterator[str]:
    """Write `start` and a bin's label. A long list of values goes on below, after a line that ends in a comma."""
    first, *others = label_parts(one_bin)
    line = start + first
    for part in others:
        if len(line) + len(part) < len(start) + _LABEL_WIDTH:
            line += f" {part}"
        else:
            yield line
            line = " " * len(start) + part
    yield line


def _n_decimals(number: float) -> int:
    return max(0, -int(Decimal(repr(number)).normalize().as_tuple().exponent))
