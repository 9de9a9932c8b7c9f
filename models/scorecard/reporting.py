"""The scorecard's section of a search's report: what its size buys."""

from collections.abc import Sequence

from treetune.models.report import INK, Axis, Chart, Point, ScoredTrial, Section, Series, error_figure

SIZES = "sizes.json"


def size_sections(trials: Sequence[ScoredTrial]) -> list[Section]:
    """Chart the error of each size that the first of `trials` tried. There is no section if none has finished."""
    finished = [trial for trial in trials if trial.artifacts.get(SIZES)]
    if not finished:
        return []
    trial = finished[0]
    points = [
        Point(size["cells"], size["val_error"], f"{size['cells']:,} cells: {error_figure(size['val_error'])}")
        for size in reversed(trial.artifacts[SIZES])
    ]
    series = [Series("line", INK, points), Series("dots", INK, points)]
    chart = Chart(f"Trial {trial.number}", Axis("Cells", "log"), Axis("Validation log loss or RMSE"), series)
    note = (
        f"The sizes that the most accurate scorecard trial tried. A card of twice the size, which is its cells plus "
        f"100, had to lower the error by {trial.config['size_price']:.1%}. `--set dndt.size_price=0.05` asks for a "
        "smaller card, and 0 for the most accurate."
    )
    return [Section("Scorecard: error against cells", [note], charts=[chart])]
