"""Writes the parts of the manual that come from the code: python docs/generate.py [commands|picture]"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from treetune.cli import app
from treetune.commands.addresses import address_options
from treetune.commands.options import dialect_options, job_options

DOCS = Path(__file__).parent
GROUPS = {"Job options": job_options, "File options": dialect_options, "Address options": address_options}


def commands(group: Any = None, prefix: str = "treetune") -> Iterator[tuple[str, Any]]:
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def option_table(options: list[Any]) -> list[str]:
    def row(option: Any) -> str:
        value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
        cells = [f"`{option.opts[0]}{value}`", option.help or ""]
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return ["| Option | Meaning |", "|---|---|", *map(row, options), ""] if options else []


def command_reference() -> str:
    lines = ["# Commands", "", "<!-- Written by docs/generate.py. -->", ""]
    lines += ["The exit status is 0 when done, 2 for bad input, and 1 otherwise. Progress goes to stderr.", ""]
    shared: dict[str, list[Any]] = {}
    for name, command in commands():
        options = [each for each in command.params if each.param_type_name == "option"]
        arguments = [each.metavar or each.name.upper() for each in command.params if each not in options]
        lines += [f"## {' '.join([name, *arguments])}", "", " ".join(command.help.split()), ""]
        taken = []
        for title, group in GROUPS.items():
            names = group.__annotations__.keys() - {"return", "data"}
            if names <= {option.name for option in options}:
                shared[title] = [option for option in options if option.name in names]
                options = [option for option in options if option.name not in names]
                taken.append(f"[{title.lower()}](#{title.lower().replace(' ', '-')})")
        lines += [*option_table(options), *([f"It takes the {', '.join(taken)}.", ""] if taken else [])]
    for title, options in shared.items():
        lines += [f"## {title}", "", *option_table(options)]
    return "\n".join(lines)


def draw_picture(path: Path) -> None:
    """Needs Chromium."""
    import shutil

    from playwright.sync_api import sync_playwright
    from sklearn.datasets import load_breast_cancer

    from treetune import TreeSearchClassifier
    from treetune.reports.explanation_page import as_html

    table = load_breast_cancer(as_frame=True)
    pins = {"ant.max_leaves": 5, "ant.split_features": 2}
    model = TreeSearchClassifier(trials=2, readable=True, set=pins, random_state=0)
    model.fit(table.data, table.target_names[table.target])
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(device_scale_factor=1.5)
        page.set_content(as_html(model.predictor_.explain()))
        page.locator("svg.tree").screenshot(path=path)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["commands", "picture"]
    if "commands" in parts:
        (DOCS / "commands.md").write_text(command_reference())
    if "picture" in parts:
        draw_picture(DOCS / "readable-tree.png")
