"""The manual's examples run, with budgets cut to a few trials, and what it lists is what exists."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer
from support import customers, treetune, write_image_folder

from treetune.cli import app
from treetune.search.job.spec import JobSpec, make_spec

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# Servers and clusters are started by the tests of their own.
NOT_RUN = {"ui", "serve", "cluster", "submit", "logs", "doctor"}
RUN_TOGETHER = {
    "first steps": ["README", "models", "registry", "shipping"],
    "settings": ["searching"],
    "rules": ["readable"],
    "photos": ["images"],
    "estimators": ["scikit-learn"],
    "modules": ["families"],
}


def examples(page):
    """In their order: ("shell", arguments) for a command that is no synopsis, or a fenced block's language and text."""
    for found in re.finditer(r"^    treetune (.*)$|^```(\w+)\n((?s:.*?))^```", PAGES[page].read_text(), re.MULTILINE):
        if found[2]:
            yield found[2], found[3]
        elif "[" not in found[1]:
            yield "shell", shlex.split(found[1], comments=True)


def table(**options):
    return customers(**options).rename(columns={"churn": "Churn"}).assign(tenure=lambda rows: rows.index % 12)


@pytest.mark.parametrize("page", PAGES)
def test_its_commands_parse_and_its_links_lead_somewhere(page):
    for arguments in (example for language, example in examples(page) if language == "shell"):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        assert not command.make_context("treetune", arguments).args
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page].read_text()):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_command_reference_is_up_to_date():
    written = runpy.run_path(ROOT / "docs/generate.py")["command_reference"]()
    assert PAGES["commands"].read_text() == written, "Run: python docs/generate.py commands"


def test_every_setting_of_a_job_file_is_described(tmp_path):
    assert not [name for name in JobSpec.model_fields if f"`{name}`" not in PAGES["searching"].read_text()]
    (tmp_path / "job.yaml").write_text(dict(examples("searching"))["yaml"])
    assert make_spec({}, tmp_path / "job.yaml").set["dndt.cuts.tenure"] == "3"


@pytest.mark.slow
@pytest.mark.parametrize("pages", RUN_TOGETHER.values(), ids=RUN_TOGETHER)
def test_its_examples_run(pages, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    table().to_csv("churn.csv", index=False)
    frame = table(n_rows=5, seed=1).drop(columns="Churn")
    for name in ("new.csv", "new_customers.csv"):
        frame.to_csv(name, index=False)
    write_image_folder("photos")
    write_image_folder("new_photos", n_rows=3)
    x = table(n_rows=100)
    names = {"frame": frame, "y": x.pop("Churn"), "X": x, "X_new": frame}
    n_run = 0
    for language, example in (example for page in pages for example in examples(page)):
        if language == "python":
            exec(re.sub(r'budget="\w+"', "trials=4, folds=1", example), names)
        elif language == "yaml":
            Path("job.yaml").write_text(example)
        elif example[0] == "search":
            treetune(home, *example, "--trials=4", "--folds=1")
        elif example[0] not in NOT_RUN:
            assert treetune(home, *example).stdout
        n_run += 1
    assert n_run
