"""Taking a model elsewhere: as files, or behind HTTP."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from treetune.commands.common import ModelName, complain


def export(
    model: ModelName,
    out: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder.")],
    onnx: Annotated[bool, Option("--onnx", help="Add an ONNX graph, checked against onnxruntime.")] = False,
) -> None:
    """Write a model as a folder that treetune and plain MLflow can use."""
    from treetune.search.control.references import read_model
    from treetune.search.shipping.exporting import ONNX_FOLDER, export_model, require_room

    out = out.expanduser()
    require_room(out)
    saved = read_model(model)
    # Only now, so that a wrong name is told before torch loads.
    from treetune.models.onnx.export import GRAPH, OnnxError, require_onnx

    if onnx:
        require_onnx()
        print(f"Writing {len(saved.members)} model(s) as ONNX, which takes seconds for each...", file=sys.stderr)
    try:
        gap = export_model(saved, out, onnx)
    except OnnxError as error:
        complain(f"{error} Nothing was written. Export another pick, or leave out --onnx.")
        raise typer.Exit(1) from error
    print(f"{model} is in {out}")
    if gap is not None:
        print(f"Its ONNX graph is {out / ONNX_FOLDER / GRAPH}. onnxruntime's answers differed by at most {gap:.1e}.")


def serve(
    model: ModelName,
    port: Annotated[int | None, Option(metavar="N", help="Default: 5001, or any free one.")] = None,
) -> None:
    """Answer JSON and CSV requests over HTTP, on this machine."""
    from treetune.search.control.references import read_model
    from treetune.search.shipping.model_server import serve_model

    try:
        saved = read_model(model)
        print("Starting MLflow's model server...", file=sys.stderr)
        with serve_model(saved, port) as (address, server, log):
            print(f"{model} is served at {address}/invocations (Ctrl-C stops it)", flush=True)
            server.wait()
    except KeyboardInterrupt:
        return
    complain(f"The server has ended by itself. Its log is {log}.")
    raise typer.Exit(1)
