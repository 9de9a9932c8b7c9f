"""The scorecard as the sheets of a spreadsheet, from which a row can be scored with nothing else."""

from collections.abc import Sequence
from itertools import compress

from treetune.inputs.monotone import PROMISE_TERMS, Promise
from treetune.models.base.workbook import Cell, Sheet, WorkbookWriter
from treetune.models.scorecard.forest import ScorecardForest
from treetune.models.scorecard.naming import Json, named_card, named_whole_points
from treetune.models.scorecard.whole_points import whole_points

_FINDING_BINS = (
    "Start with the base. For each term, find the row's bin in Bins and add its points.",
    "A number is in the bin of numbers whose bounds it lies within: Above < number <= At most. Empty is no limit.",
    "The model rounds numbers to about seven digits before it compares them.",
    "A category or a declared code is in the bin that Values gives it, whatever its letter case and padding.",
    "One that is a number goes by its value, so -1.0 is the code -1. A code is never in a bin of numbers.",
    "A category that Values does not list is in the bin of other values. An empty cell is in the bin of missing ones.",
    "A term of two columns has a bin for each of them, and its points are in Pairs.",
)
_ANSWERS = {
    "log_odds": "The total is the log-odds of the class named above. Its probability is 1 / (1 + EXP(-total)).",
    "scores": "Each class has its own total. Its probability is EXP(total) over the sum of that for all classes.",
    "targets": "The total is the prediction.",
}
_OF_DATES = (
    "Of a date, the year has a fraction (2024.5 is early in July), and so has the hour. Monday is weekday 1. "
    "Times are in UTC."
)


class ScorecardWorkbook(WorkbookWriter[ScorecardForest]):
    """Lays out the sheets Card (the base, and how to score), Bins, Values and Pairs."""

    file_name = "scorecard.xlsx"

    def sheets(self) -> list[Sheet]:
        columns = self.schema.used
        target = self.schema.target
        cards = [named_card(self.tree.card, columns, target)]
        if self.scale is not None:
            cards.append(named_whole_points(whole_points(self.tree.card, target, self.scale), columns, target))
        sheets = [self._instructions(cards), _bins(cards), _values(cards[0]), _pairs(cards)]
        return [sheet for sheet in sheets if sheet.rows]

    def _instructions(self, cards: Sequence[Json]) -> Sheet:
        sheet = Sheet("Card")
        sheet.add_heading("Scorecard of", *self.schema.target.names)
        sheet.rows.append([])
        sheet.add_heading(None, *_point_headings(cards))
        sheet.rows += [["Base", *(points for card in cards for points in card["base"])], []]
        sheet.add_heading("How to score a row")
        sheet.rows += [[sentence] for sentence in (*_FINDING_BINS, _ANSWERS[cards[0]["kind"]])]
        if not self.decision.is_likeliest:
            sheet.rows.append([self.decision.sentence(self.problem.outputs)])
        floored = list(compress(self.problem.outputs, self.problem.never_negative))
        if floored:
            sheet.rows.append(["A total below 0 is answered as 0, for", *floored])
        if any(column.kind == "date" for column in self.schema.inputs):
            sheet.rows.append([_OF_DATES])
        lengths = [column.features[0].name for column in self.schema.inputs if column.kind == "text"]
        if lengths:
            sheet.rows.append(["A text's count of characters, without padding, is", *lengths])
        answers = [column.name for column in self.schema.inputs if column.spelling.is_yes_or_no]
        if answers:
            sheet.rows.append(["Yes or true is 1, and no or false is 0, in", *answers])
        if self.schema.missing:
            sheet.rows.append(["Also missing, unless in Values", *self.schema.missing])
        promise = Promise.of(self.schema, self.problem)
        if promise:
            sheet.rows.append([])
            sheet.add_heading("Monotone columns")
            sheet.rows += [[sentence] for sentence in (PROMISE_TERMS, *promise.sentences)]
        if cards[1:]:
            _add_scale(sheet, cards[1]["scale"])
        return sheet


def _add_scale(sheet: Sheet, scale: Json) -> None:
    sheet.rows.append([])
    sheet.add_heading("Whole points")
    sheet.rows += [
        ["They add up in the same way, to a score. Being rounded, they are near the model and not the model itself."],
        ["The odds of the favoured class are: base odds * 2 ^ ((score - base score) / points to double)."],
        ["Favoured class", scale["favours"]],
        ["Base score", scale["base_score"]],
        ["Base odds", scale["base_odds"]],
        ["Points to double", scale["points_to_double"]],
        ["Most points that rounding moves a score", scale["largest_gap"]],
        [],
    ]
    sheet.add_heading("Score", f"Probability of {scale['favours']}")
    sheet.rows += [[step["score"], step["probability"]] for step in scale["probabilities"]]


def _point_headings(cards: Sequence[Json]) -> list[str]:
    return [
        f"{'Whole points' if card['kind'] == 'whole_points' else 'Points'} for {output}"
        for card in cards
        for output in card["outputs"]
    ]


def _cell_points(cards: Sequence[Json], term: int) -> list[list[float]]:
    """List for each cell of the term with this index what stands under `_point_headings`."""
    by_card = [card["terms"][term]["cells"] for card in cards]
    return [[points for cell in cells for points in cell["points"]] for cells in zip(*by_card, strict=True)]


def _bins(cards: Sequence[Json]) -> Sheet:
    sheet = Sheet("Bins")
    headings = _point_headings(cards)
    sheet.add_heading(
        "Term", "Column", "Bin", "Holds", "Above", "At most", "Numbers", "Other values", "Missing", *headings, "Rows"
    )
    for index, term in enumerate(cards[0]["terms"]):
        points = _cell_points(cards, index)
        for side, axis in enumerate(term["axes"]):
            for place, one_bin in enumerate(axis["bins"]):
                bounds = one_bin["numbers"] or {}
                marks = ["yes" if one_bin[key] else None for key in ("numbers", "other_values", "missing")]
                own_points: Sequence[Cell] = [None] * len(headings) if term["axes"][1:] else points[place]
                n_rows = sum(cell["rows"] for cell in term["cells"] if cell["bins"][side] == place)
                start = [term["term"], axis["column"], place + 1, one_bin["label"]]
                sheet.rows.append([*start, bounds.get("above"), bounds.get("at_most"), *marks, *own_points, n_rows])
    return sheet


def _values(card: Json) -> Sheet:
    sheet = Sheet("Values")
    rows = [
        [term["term"], axis["column"], value, kind, place]
        for term in card["terms"]
        for axis in term["axes"]
        for place, one_bin in enumerate(axis["bins"], start=1)
        for key, kind in (("values", "category"), ("codes", "code"))
        for value in one_bin[key]
    ]
    if rows:
        sheet.add_heading("Term", "Column", "Value", "Kind", "Bin")
        sheet.rows += rows
    return sheet


def _pairs(cards: Sequence[Json]) -> Sheet:
    sheet = Sheet("Pairs")
    for index, term in enumerate(cards[0]["terms"]):
        if term["axes"][1:]:
            grids = zip(*_cell_points(cards, index), strict=True)
            for heading, grid in zip(_point_headings(cards), grids, strict=True):
                _add_grid(sheet, term, heading, grid)
            _add_grid(sheet, term, "Rows", [cell["rows"] for cell in term["cells"]])
    return sheet


def _add_grid(sheet: Sheet, term: Json, heading: str, numbers: Sequence[float]) -> None:
    """Add one number for each of a pair's cells, with the first column's bins down and the second one's across."""
    down, across = term["axes"]
    width = len(across["bins"])
    sheet.add_heading(f"Term {term['term']}", heading, across["column"])
    sheet.add_heading(None, "Bin", *range(1, width + 1))
    sheet.add_heading("Bin", down["column"], *(one_bin["label"] for one_bin in across["bins"]))
    for place, one_bin in enumerate(down["bins"]):
        sheet.rows.append([place + 1, one_bin["label"], *numbers[place * width : (place + 1) * width]])
    sheet.rows.append([])
