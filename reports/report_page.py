"""A search's report as one HTML page. It knows charts and tables, and nothing of searches."""

from collections.abc import Sequence
from dataclasses import dataclass

from treetune.models.explanation import Table
from treetune.reports.charts import Chart, Frame
from treetune.reports.lettering import clip, text_width
from treetune.reports.pages import render

_LABEL_WIDTH = 170


@dataclass(frozen=True)
class Matrix:
    """Counts, with the true class down the side and the answer along the top."""

    labels: Sequence[str]
    counts: Sequence[Sequence[int]]

    @property
    def cell(self) -> int:
        widest = text_width(f"{max(map(max, self.counts)):,}", 11) + 6
        return round(max(widest, 56 if len(self.labels) <= 6 else 36 if len(self.labels) <= 12 else 24))

    @property
    def short_labels(self) -> list[str]:
        return [clip(label, _LABEL_WIDTH) for label in self.labels]

    @property
    def label_width(self) -> int:
        return round(max(map(text_width, self.short_labels)))


@dataclass(frozen=True)
class Section:
    title: str
    notes: Sequence[str] = ()
    legend: Sequence[tuple[str, str]] = ()
    """Names and colours."""
    charts: Sequence[Chart] = ()
    matrix: Matrix | None = None
    tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()
    parts: Sequence["Section"] = ()


def as_html(title: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    return render("report.html", title=title, notes=notes, sections=sections, frame_of=Frame)
