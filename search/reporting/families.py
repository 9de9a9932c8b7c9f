"""The report's sections on what trials found out about their own structure: heads, and growth."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from treetune.models.explanation import Figure, Table, short_number
from treetune.models.metrics import ORACLE_ACCURACY
from treetune.reports.cells import error_figure
from treetune.reports.charts import Axis, Chart, Point, Series
from treetune.reports.pages import PALETTE
from treetune.reports.report_page import Section
from treetune.search.job.records import TrialRecord
from treetune.search.reporting.trials import INK, MOST_DOTS

_MOST_LISTED = 20


def heads_section(complete: Sequence[TrialRecord]) -> Section | None:
    with_heads = [r for r in complete if ORACLE_ACCURACY in r.scores and "k" in r.config]
    if not with_heads:
        return None

    def k_of(record: TrialRecord) -> float:
        specialises = record.config["loss"] in ("mcl", "cmcl") and record.config["k"] < record.config["heads"]
        return record.config["k"] if specialises else math.inf

    ks = sorted(set(map(k_of, with_heads)))
    names, series = ["all heads" if k == math.inf else str(k) for k in ks], []
    legend = [("the heads' mean", PALETTE[0]), ("oracle: some head is right", PALETTE[1])]
    best_by_k = []
    for score, (_, colour) in zip(("accuracy", ORACLE_ACCURACY), legend, strict=True):
        points = [
            Point(
                ks.index(k_of(r)),
                r.scores[score],
                f"Trial {r.number}, {r.config['heads']} heads: {r.scores[score]:.1%}",
            )
            for r in with_heads
        ]
        best_by_k.append([max(point.y for point in points if point.x == place) for place in range(len(ks))])
        line = [Point(place, best) for place, best in enumerate(best_by_k[-1])]
        series += [Series("line", colour, line), Series("dots", colour, points[:MOST_DOTS])]
    rows = tuple(
        (name, sum(k_of(r) == k for r in with_heads), Figure(f"{mean:.1%}"), Figure(f"{oracle:.1%}"))
        for name, k, mean, oracle in zip(names, ks, *best_by_k, strict=True)
    )
    notes = [
        "Each row trains the k heads that are best on it. "
        "A small k makes specialists: worse together, and better to choose from."
    ]
    if len({record.config["heads"] for record in with_heads}) > 1:
        notes[0] += " These trials also differ in their number of heads, and more heads help the oracle."
    if len(ks) == 1:
        notes.append("Only one k was completed. To compare them, search with `--set treenet.loss=mcl`.")
    chart = Chart(
        "Each complete trial", Axis("k", names=names), Axis("validation accuracy", "percent"), series, height=240
    )
    table = Table("The best at each k", ("k", "Trials", "Mean", "Oracle"), rows)
    return Section("TreeNet: ensemble-mean and oracle accuracy against k", notes, legend, [chart], tables=[table])


def growth_section(scored: Sequence[TrialRecord], artifacts: Mapping[int, dict[str, Any]]) -> Section | None:
    ranked = sorted(scored, key=lambda record: (record.state != "complete", record.rank))
    grown = [(r, steps) for r in ranked if (steps := artifacts.get(r.number, {}).get("growth.json"))]
    if not grown:
        return None
    record, steps = grown[0]
    kinds = {"split": PALETTE[0], "deepen": PALETTE[1]}
    tried: dict[str, list[Point]] = {kind: [] for kind in kinds}
    line, rows = [Point(0, steps[0]["val_loss_before"])], []
    for number, step in enumerate(steps, start=1):
        losses = {
            kind: [c["val_loss"] for c in step["candidates"] if c["kind"] == kind and c["val_loss"] is not None]
            for kind in kinds
        }
        for kind, own in losses.items():
            tried[kind] += [Point(number, loss, f"{kind}: {short_number(loss)}") for loss in own]
        won = losses.get(step["decision"])
        line.append(Point(number, step.get("val_loss_rescored", min(won)) if won else line[-1].y))
        figures = [error_figure(min(own)) if own else None for own in ([line[-2].y], *losses.values())]
        rows.append((number, step.get("path") or "root", *figures, step["decision"]))
    series = [Series("steps", INK, line), *(Series("dots", colour, tried[kind]) for kind, colour in kinds.items())]
    chart = Chart(f"Trial {record.number}", Axis("step", "whole"), Axis("validation loss"), series, height=260)
    more = f"The first {_MOST_LISTED} of {len(rows)} steps." if len(rows) > _MOST_LISTED else ""
    table = Table(
        "Its decisions", ("Step", "Leaf", "Before", "Split", "Deepen", "Decision"), tuple(rows[:_MOST_LISTED]), more
    )
    counts = Counter(step["decision"] for _, own in grown for step in own)
    note = (
        "The best ANT that grew, on its first fold. At each leaf it tries a split and a deepening, and takes the "
        f"better if that lowers the loss enough; the line is the tree. All ANT trials together: {counts['split']} "
        f"split, {counts['deepen']} deepened and {counts['keep']} kept."
    )
    return Section("ANT: growth", [note], list(kinds.items()), [chart], tables=[table])
