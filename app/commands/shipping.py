"""Taking a model elsewhere: as files, or behind HTTP."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from treetune.commands.common import BaseOdds, BaseScore, Favour, ModelName, PointsToDouble, complain


def export(
    model: ModelName,
    out: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder.")],
    onnx: Annotated[bool, Option("--onnx", help="Add an ONNX graph, checked against onnxruntime.")] = False,
    sql: Annotated[
        str | None,
        Option(
            metavar="DIALECT", help="Add the readable tree or scorecard as SQL: sqlite, postgresql, duckdb or ansi."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="A column that the query gives first, such as a key. Repeatable.")
    ] = None,
    base_score: BaseScore = None,
    points_to_double: PointsToDouble = None,
    base_odds: BaseOdds = None,
    favour: Favour = None,
) -> None:
    """Write a model as a folder that treetune and plain MLflow can use. A scorecard also gets a spreadsheet."""
    from treetune.models.base.point_scale import PointScale
    from treetune.search.control.references import read_model
    from treetune.search.shipping.exporting import export_model, require_room

    out = out.expanduser()
    require_room(out)
    scale = PointScale.asked_for(base_score, points_to_double, base_odds, favour)
    saved = read_model(model)
    if onnx:
        # Only now, so that a wrong name is told before torch loads.
        from treetune.models.onnx.export import require_onnx

        require_onnx()
        print(f"Writing {len(saved.members)} model(s) as ONNX, which takes seconds for each...", file=sys.stderr)
    written = export_model(saved, out, onnx, sql=sql, keep=keep or (), scale=scale)
    print(f"{model} is in {out}")
    if written.graph:
        print(f"Its ONNX graph is {written.graph}. onnxruntime's answers differed by at most {written.graph_gap:.1e}.")
    if written.workbook:
        print(f"Its spreadsheet is {written.workbook}")
    if written.query:
        print(f"Its query is {written.query}, which reads a table named data.")
    for caution in written.cautions:
        complain(caution, label="Note")


def serve(
    model: ModelName,
    port: Annotated[int | None, Option(metavar="N", help="Default: 5001, or any free one.")] = None,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, help="Processes that answer. Default: one for each core, up to 4.")
    ] = None,
) -> None:
    """Answer JSON and CSV requests over HTTP, on this machine."""
    from treetune.search.control.references import read_model
    from treetune.search.shipping.model_server import serve_model

    try:
        saved = read_model(model)
        print("Starting MLflow's model server...", file=sys.stderr)
        with serve_model(saved, port, workers) as (address, server, log):
            print(f"{model} is served at {address}/invocations (Ctrl-C stops it)", flush=True)
            server.wait()
    except KeyboardInterrupt:
        return
    complain(f"The server has ended by itself. Its log is {log}.")
    raise typer.Exit(1)
