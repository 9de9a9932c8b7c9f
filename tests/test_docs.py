"""The manual's examples run, with budgets cut to a few trials, and what it lists is what exists."""

import ast
import io
import json
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import typer
from support import customers, start, treetune, write_image_folder

from treetune import load
from treetune.cli import app
from treetune.search.job.spec import make_spec

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
SOURCE_FOLDERS = ("app", "inputs", "models", "search", "workers")

# The pages of a group share a home, and later ones use the jobs of earlier ones.
RUN_TOGETHER = {
    "first steps": ["README", "models", "signing", "registry", "shipping", "troubleshooting"],
    "settings": ["searching"],
    "decisions": ["deciding"],
    "next month": ["next-month"],
    "experiments": ["sweeps"],
    "rules": ["readable"],
    "points": ["scorecard"],
    "monotone": ["monotone"],
    "photos": ["images"],
    "no gpu": ["gpus"],
    "estimators": ["scikit-learn"],
    "modules": ["families"],
}
# On a table, it takes five trials to make the scorecard and the readable tree too.
NEED_NO_OWN_PICK = {"searching", "deciding", "images", "gpus", "scikit-learn"}
RUN_ALONE = "walkthrough"
PAGES_NOT_RUN = {
    "cluster": "It starts a cluster, as the cluster's own tests do.",
    "large-data": "It needs a cluster and a bucket. The cluster's own tests score and sample.",
    "field-key": "It downloads a backbone. tests/app/test_backbone_search.py runs the same with a local one.",
    "deploying": "It needs Docker or Kubernetes. tests/test_deploy.py runs what it can.",
}
# By page, and by how the command starts.
COMMANDS_NOT_RUN = {
    "README": {"treetune ui": "The server has a test of its own."},
    "walkthrough": {"treetune ui": "The server has a test of its own."},
    "gpus": {"treetune search photos/": "It is about GPUs."},
}

COMMAND = r"^    (?P<command>(?:treetune|curl) (?:.*\\\n)*.*)$"
FENCED_BLOCK = r"^```(?P<language>\w+)\n(?P<block>(?s:.*?))^```"
DOCUMENTED_ADDRESS = "localhost:5001"


@dataclass(frozen=True)
class Example:
    """A fenced block with its language, or an indented command with its program: treetune or curl."""

    kind: str
    text: str

    @property
    def arguments(self):
        return shlex.split(self.text.replace("\\\n", ""), comments=True)[1:]

    @property
    def is_code(self):
        return self.kind in ("treetune", "curl", "python")


def examples(page):
    """Yield a page's examples in their order. A synopsis, which has [options], is none."""
    for found in re.finditer(f"{COMMAND}|{FENCED_BLOCK}", PAGES[page].read_text(), re.MULTILINE):
        if found["language"]:
            yield Example(found["language"], found["block"])
        elif found["command"].startswith("curl"):
            yield Example("curl", found["command"])
        elif "[" not in found["command"]:
            yield Example("treetune", found["command"])


def block(page, language):
    """Return the text of a page's one fenced block in that language."""
    (text,) = [example.text for example in examples(page) if example.kind == language]
    return text


class Reader:
    """Follows pages in the working folder, as a user would. A server stays up until `servers` is closed."""

    def __init__(self, home, servers):
        self.home = home
        self.servers = servers
        self.address = None
        self.python_names = {}

    def follow(self, page):
        """Run a page's examples, and return what each printed. At least one must run."""
        self._n_trials = 1 if page in NEED_NO_OWN_PICK else 5
        printed = {}
        for example in examples(page):
            if example.kind == "yaml":
                Path("job.yaml").write_text(example.text)
            elif example.is_code and not example.text.startswith(tuple(COMMANDS_NOT_RUN.get(page, ()))):
                printed[example] = self._run(example)
        assert printed, f"No example of {page} was run"
        return printed

    def _run(self, example):
        if example.kind == "python":
            exec(
                re.sub(
                    r'budget="\w+"|(?<=Classifier\()random_state=0', f"trials={self._n_trials}, folds=1", example.text
                ),
                self.python_names,
            )
            return ""
        arguments = example.arguments
        if example.kind == "curl":
            return self._request(arguments)
        if arguments[0] == "serve":
            return self._serve(arguments)
        if arguments[0] == "search":
            return treetune(self.home, *arguments, f"--trials={self._n_trials}", "--folds=1").stderr
        done = treetune(self.home, *arguments)
        assert done.stdout or done.stderr or "--out" in arguments
        return done.stdout

    def _serve(self, arguments):
        server = start(self.home, *arguments)
        self.servers.callback(server.communicate, timeout=120)
        self.servers.callback(server.terminate)
        announcement = server.stdout.readline()
        assert announcement, server.stderr.read()
        self.address = re.search(r"127\.0\.0\.1:\d+", announcement)[0]
        return announcement

    def _request(self, arguments):
        """Send the request to the server that was started here, whose port may not be the usual one."""
        assert self.address
        assert any(argument.startswith(DOCUMENTED_ADDRESS) for argument in arguments)
        arguments = [argument.replace(DOCUMENTED_ADDRESS, self.address) for argument in arguments]
        done = subprocess.run(
            ["curl", "--disable", "--fail-with-body", *arguments],
            env=os.environ | {"no_proxy": "*"},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def reader(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    with ExitStack() as servers:
        yield Reader(home, servers)


def churn_table(**options):
    return customers(**options).rename(columns={"churn": "Churn"}).assign(tenure=lambda rows: rows.index % 12)


def source_strings():
    """Yield every string in the source, and of an f-string each stretch between its fields."""
    for folder in SOURCE_FOLDERS:
        for file in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value


@pytest.mark.parametrize("page", PAGES)
def test_its_commands_parse(page):
    for arguments in (example.arguments for example in examples(page) if example.kind == "treetune"):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        assert not command.make_context("treetune", arguments).args


@pytest.mark.parametrize("page", PAGES)
def test_its_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page].read_text()):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_example_of_a_job_file_is_valid(tmp_path):
    (tmp_path / "job.yaml").write_text(block("searching", "yaml"))
    assert make_spec({}, tmp_path / "job.yaml").set["dndt.cuts.tenure"] == "3"


def test_the_messages_that_troubleshooting_quotes_are_in_the_source():
    source = "\n".join(source_strings())
    messages = re.findall(r'"(.+?)"', PAGES["troubleshooting"].read_text())
    assert messages
    parts = [part.strip() for message in messages for part in message.split("…")]
    assert not [part for part in parts if part not in source]


def test_every_page_with_code_is_run_or_has_a_reason_not_to_be():
    with_code = [page for page in PAGES if any(example.is_code for example in examples(page))]
    grouped = [page for pages in RUN_TOGETHER.values() for page in pages]
    assert sorted(with_code) == sorted([*grouped, RUN_ALONE, *PAGES_NOT_RUN])


@pytest.mark.parametrize("page", COMMANDS_NOT_RUN)
def test_each_command_that_is_left_out_is_on_its_page(page):
    for beginning in COMMANDS_NOT_RUN[page]:
        assert any(example.text.startswith(beginning) for example in examples(page)), beginning


def test_a_page_whose_examples_are_all_left_out_does_not_count_as_run(reader, tmp_path, monkeypatch):
    page = tmp_path / "README.md"
    page.write_text("    treetune ui\n\n```yaml\nseed: 1\n```\n")
    monkeypatch.setitem(PAGES, "README", page)
    with pytest.raises(AssertionError, match="No example of README was run"):
        reader.follow("README")


@pytest.mark.slow
@pytest.mark.parametrize("pages", RUN_TOGETHER.values(), ids=RUN_TOGETHER)
def test_its_examples_run(pages, reader):
    churn_table().to_csv("churn.csv", index=False)
    for seed, name in enumerate(("february.csv", "march.csv"), start=2):
        churn_table(seed=seed).to_csv(name, index=False)
    frame = churn_table(n_rows=5, seed=1).drop(columns="Churn")
    for name in ("new.csv", "new_customers.csv"):
        frame.to_csv(name, index=False)
    write_image_folder("photos")
    write_image_folder("new_photos", n_rows=3)
    inputs = churn_table(n_rows=100)
    labels = inputs.pop("Churn")
    reader.python_names.update(frame=frame, X=inputs, y=labels, X_new=frame)
    for page in pages:
        reader.follow(page)


@pytest.mark.slow
def test_the_walkthrough_leads_from_a_file_to_a_served_model_and_to_next_months(reader):
    printed = reader.follow(RUN_ALONE)
    by_command = {example.arguments[0]: text for example, text in printed.items() if example.kind == "treetune"}
    (answer,) = [json.loads(text) for example, text in printed.items() if example.kind == "curl"]

    served = pd.DataFrame(answer["predictions"])
    predicted = pd.read_csv(io.StringIO(by_command["predict"]), dtype={"sample": str})
    assert predicted["sample"].tolist() == pd.read_csv("new.csv", dtype=str)["sample"].tolist()
    pd.testing.assert_frame_equal(served, predicted[list(served)], atol=1e-5)
    assert list(served) == list(pd.DataFrame(json.loads(block(RUN_ALONE, "json"))["predictions"]))

    restored = load("models:/diagnosis@champion").predict_frame("new.csv")
    pd.testing.assert_frame_equal(restored, load("jan").predict_frame("new.csv"))
    assert not restored.equals(load("feb").predict_frame("new.csv"))
