"""A search's report as one HTML page. It knows charts and tables, and nothing of searches."""

from collections.abc import Sequence

from treetune.models.report import Section
from treetune.reports.chart_layout import ChartLayout, MatrixLayout
from treetune.reports.pages import render


def as_html(title: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    """Draw `sections` as one page with no script, under a title and the paragraphs of `notes`."""
    return render(
        "report.html",
        title=title,
        notes=notes,
        sections=sections,
        lay_out_chart=ChartLayout,
        lay_out_matrix=MatrixLayout,
    )
