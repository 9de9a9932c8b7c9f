"""Writes the parts of the manual that come from the code.

python docs/generate.py [commands|settings|python]...
python docs/generate.py picture DATA    (the benchmarks' data folder)
"""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

import treetune
import treetune.models
from treetune.cli import app
from treetune.commands.flags.addresses import address_options
from treetune.commands.flags.settings import dialect_options, job_options, refit_options
from treetune.search.job.spec import SETTINGS

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by docs/generate.py. -->"
OPTION_GROUPS = {
    "[job options](settings.md#the-job)": job_options,
    "[job options of a refit](settings.md#the-job)": refit_options,
    "[file options](settings.md#the-file)": dialect_options,
    "[address options](#address-options)": address_options,
}
OTHER_PYTHON_NAMES = [
    "treetune.models.ant.tree.Node",
    "treetune.models.ant.tree.Fork",
    "treetune.reports.explanation_text.as_text",
    "treetune.reports.explanation_text.as_json",
    "treetune.reports.explanation_page.as_html",
]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return the lines of a Markdown table and an empty one after it, or none if it has no rows."""
    body = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return ["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *body, ""] if body else []


def commands(group: Any, prefix: str = "treetune") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def option_table(options: Iterable[Any]) -> list[str]:
    rows = []
    for option in options:
        value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
        rows.append([f"`{option.opts[0]}{value}`", option.help or ""])
    return table(["Option", "Meaning"], rows)


def command_reference() -> str:
    lines = ["# Commands", "", NOTICE, ""]
    lines += ["The exit status is 0 when done, 2 for bad input, and 1 otherwise. Progress goes to stderr.", ""]
    all_commands = dict(commands(typer.main.get_command(app)))
    for name, command in all_commands.items():
        options = {each.name: each for each in command.params if each.param_type_name == "option"}
        arguments = [each.metavar or each.name.upper() for each in command.params if each.name not in options]
        lines += [f"## {' '.join([name, *arguments])}", "", " ".join(command.help.split()), ""]
        links = []
        for link, group in OPTION_GROUPS.items():
            names = inspect.signature(group).parameters.keys() - {"data"}
            if names <= options.keys():
                options = {name: option for name, option in options.items() if name not in names}
                links.append(link)
        lines += option_table(options.values())
        if links:
            lines += [f"It takes the {', '.join(links)}.", ""]
    addresses = inspect.signature(address_options).parameters
    lines += ["## Address options", ""]
    lines += option_table(each for each in all_commands["treetune search"].params if each.name in addresses)
    return "\n".join(lines)


def settings_table(group: str) -> list[str]:
    rows = []
    for name, setting in SETTINGS.items():
        if setting.group != group:
            continue
        flag = f"{setting.flag_for(name)} {setting.metavar}".strip() if setting.has_flag else setting.metavar
        rows.append(
            [
                f"[`{name}`]({setting.manual})" if setting.manual else f"`{name}`",
                (f"`{flag}`" if flag else "") + (", once for each" if setting.repeats else ""),
                setting.meaning,
                setting.default,
                "Yes" if setting.for_estimators else "",
                "Yes" if setting.for_refit or group == "file" else "",
            ]
        )
    return table(["Setting", "On the command line", "Meaning", "Default", "Estimators", "Refit"], rows)


def settings_reference() -> str:
    introduction = (
        "A setting has one name and one meaning as a key of a [job file](searching.md#job-files), as an argument of\n"
        "`treetune.run` and `treetune.submit` and, where marked, of the [estimators](scikit-learn.md) and of a\n"
        "[refit](next-month.md#refitting)."
    )
    lines = ["# Settings", "", NOTICE, "", introduction, ""]
    lines += ["## The job", "", *settings_table("job")]
    lines += ["`--config JOB.yaml` names a job file, which the flags overrule.", ""]
    lines += ["## The file", "", "How to read a table. The commands that read a table take these flags too.", ""]
    return "\n".join([*lines, *settings_table("file")])


def call_of(name: str, function: Any, takes_settings: bool) -> str:
    """Spell a call with its defaults and without types. The settings have a page of their own."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        is_keyword = parameter.kind == parameter.KEYWORD_ONLY
        if parameter.name == "self" or (takes_settings and is_keyword and parameter.name in SETTINGS):
            continue
        if is_keyword and "*" not in words:
            words.append("*")
        is_plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = repr(parameter.default) if is_plain else "..."
        words.append(parameter.name if parameter.default is parameter.empty else f"{parameter.name}={default}")
    if takes_settings:
        words.append("**settings")
    return f"{name}({', '.join(words)})".replace("*, **", "**")


def docstring_lines(docstring: str, call: str = "") -> list[str]:
    """Turn a docstring with Google's sections into Markdown, without the arguments that `call` leaves out."""
    takes_settings = "**settings" in call
    lines = []
    for paragraph in docstring.split("\n\n"):
        title, _, indented = paragraph.partition(":\n    ")
        if title == "Returns":
            lines += [f"Returns: {' '.join(indented.split())}", ""]
        elif title in ("Args", "Raises", "Attributes"):
            entries = [" ".join(entry.split()).partition(": ") for entry in re.split(r"\n    (?=\S)", indented)]
            lead = {"Raises": "Raises ", "Attributes": "Attribute "}.get(title, "")
            lines += [
                f"- {lead}`{name}`: {meaning}"
                for name, _, meaning in entries
                if not (takes_settings and name in SETTINGS and f"{name}=" not in call)
            ]
            if takes_settings and title == "Args":
                lines.append("- The [settings](settings.md) of a search.")
            lines.append("")
        elif paragraph:
            lines += [paragraph, ""]
    return lines


def python_entry(full_name: str) -> list[str]:
    module, _, name = full_name.rpartition(".")
    thing = getattr(import_module(module), name)
    function = thing.__init__ if inspect.isclass(thing) else thing
    takes_settings = "__signature__" in getattr(function, "__dict__", {})
    call = call_of(name, function, takes_settings)
    lines = [f"## {full_name}", ""]
    if not (inspect.isclass(thing) and issubclass(thing, Exception | treetune.SearchResult)):
        lines += [f"`{call}`", ""]
    lines += docstring_lines(inspect.getdoc(thing) or "", call)
    if not inspect.isclass(thing):
        return lines
    if function.__doc__ and getattr(function, "__module__", "").startswith("treetune"):
        lines += docstring_lines(inspect.cleandoc(function.__doc__), call)
    # Of a torch module's methods, all but `forward` serve the training loop and the explanations.
    members = ["forward"] if hasattr(thing, "forward") else [member for member in vars(thing) if member[0] != "_"]
    for member in members:
        value = vars(thing).get(member)
        own_docstring = inspect.cleandoc(getattr(value, "__doc__", None) or "")
        if isinstance(value, property) and own_docstring:
            lines += [f"**`{member}`**", "", *docstring_lines(own_docstring)]
        elif isinstance(value, classmethod) or (inspect.isfunction(value) and own_docstring):
            lines += [f"**`{call_of(member, getattr(thing, member), False)}`**", "", *docstring_lines(own_docstring)]
    return lines


def python_reference() -> str:
    functions_first = sorted(treetune.__all__, key=lambda name: (not name.islower(), name.endswith("Error")))
    names = [f"treetune.{name}" for name in functions_first]
    names += [f"treetune.models.{name}" for name in treetune.models.__all__]
    lines = ["# Python", "", NOTICE, "", "These names, and their arguments, stay from one release to the next.", ""]
    for name in [*names, *OTHER_PYTHON_NAMES]:
        lines += python_entry(name)
    return "\n".join(lines)


REFERENCES = {"commands": command_reference, "settings": settings_reference, "python": python_reference}


PICTURE_STYLE = """
body > :not(h1, .intro, .base, .term), .intro h2, .intro p:not(:first-of-type) { display: none; }
.term:nth-child(n + 2 of .term:has(.shape)), .term:nth-child(n + 2 of .term:has(.heat)) { display: none; }
body { padding-bottom: 1rem; }
"""


def draw_picture(data: Path, path: Path) -> None:
    """Draw the README's excerpt of a scorecard's page, which needs Chromium."""
    import shutil

    import pandas as pd
    from playwright.sync_api import sync_playwright

    from treetune import TreeSearchClassifier
    from treetune.reports.explanation_page import as_html

    train, test = (pd.read_csv(data / "credit_default" / name) for name in ("train.csv", "test.csv"))
    names = {"LIMIT_BAL": "credit limit"}
    for number, month in enumerate(("September", "August", "July", "June", "May", "April"), start=1):
        meanings = {"PAY_": "months late", "PAY_AMT": "payment", "BILL_AMT": "bill"}
        names |= {f"{stem}{number}": f"{meaning} in {month}" for stem, meaning in meanings.items()}
    for rows in (train, test):
        rows.columns = [names.get(name, name.lower()) for name in rows]
        rows["default"] = rows["default"].map({0: "paid", 1: "default"})
    model = TreeSearchClassifier(trials=1, folds=5, scorecard=True, random_state=0)
    model.fit(train.drop(columns="default"), train["default"])
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(device_scale_factor=1.5)
        page.set_content(as_html(model.predictor_.explain(measure=test, base_score=600)))
        page.add_style_tag(content=PICTURE_STYLE)
        page.locator("body").screenshot(path=path)


if __name__ == "__main__":
    if sys.argv[1:2] == ["picture"]:
        draw_picture(Path(sys.argv[2]), DOCS / "scorecard.png")
    else:
        for part in sys.argv[1:] or REFERENCES:
            (DOCS / f"{part}.md").write_text(REFERENCES[part]())
