"""The manual's references say what the code does."""

import inspect
import runpy
from pathlib import Path

import pytest

import treetune
import treetune.models

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["commands", "settings", "python"])
def test_a_generated_page_is_up_to_date(page):
    written = runpy.run_path(DOCS / "generate.py")["REFERENCES"][page]()
    assert (DOCS / f"{page}.md").read_text() == written, f"Run: python docs/generate.py {page}"


@pytest.mark.parametrize("module", [treetune, treetune.models], ids=lambda module: module.__name__)
def test_public_functions_and_classes_list_their_arguments(module):
    unlisted = []
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.isclass(thing) and issubclass(thing, Exception | treetune.SearchResult):
            continue
        docstring = f"{thing.__doc__} {thing.__init__.__doc__}"
        unlisted += [f"{name}({each})" for each in inspect.signature(thing).parameters if f" {each}: " not in docstring]
    assert not unlisted
