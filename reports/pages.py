"""What all pages share. A page is one file with no script, so it also shows in MLflow's sandboxed frame."""

import html
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from treetune.models.explanation import Share
from treetune.reports.cells import cell_text, is_numeric


def render(template: str, **values: object) -> str:
    """Fill the template of that file name with `values`, whose text is escaped."""
    return _environment().get_template(template).render(values)


def as_frame(page: str) -> str:
    """Wrap a page for a notebook, whose own styles it would otherwise change."""
    style = "width: 100%; height: 640px; border: 0; background: white; resize: vertical"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'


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
