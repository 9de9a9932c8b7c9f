"""What all pages share. A page is one file with no script, so it also shows in MLflow's sandboxed frame."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from treetune.models.explanation import Share
from treetune.reports.cells import cell_text, is_numeric

PALETTE = ("#3f74b5", "#e8912d", "#3f9b6b", "#c9504f", "#8a6bbf", "#8c6d54", "#d981b5", "#6b7280", "#b3ad35", "#3aa9b8")


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    tests: dict[str, Callable[..., Any]] = {"numeric": is_numeric, "share": lambda cell: isinstance(cell, Share)}
    environment.tests.update(tests)
    environment.filters["cell"] = cell_text
    return environment
