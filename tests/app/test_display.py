import subprocess
import sys

from support import wait_for

from treetune.display import SearchDisplay, print_jobs, print_status, printable, progress
from treetune.inputs.files.progress import counting
from treetune.models.base.family import FamilyPick
from treetune.models.registry import FAMILIES
from treetune.search.job.records import DataSummary, FamilyStanding, JobSummary, Pick, Scores


def summary_with(**fields):
    return JobSummary(job="job", tracking_uri="", budget=60, metric="log_loss", **fields)


def pick(family, trials, **scores):
    return Pick(model_uri="", family=family, params=1200, leaves=3, trials=trials, **{"val_error": 0.4, **scores})


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip(" ─")]


def test_a_warning_that_replaces_another_is_shown_and_none_twice(capsys):
    with SearchDisplay() as display:
        display.update(summary_with(warnings=["Kept.", "Dropped on resume."]))
        display.update(summary_with(warnings=["Kept.", "In its place."]))
        display.finish(summary_with(warnings=["In its place.", "Kept.", "At the end."]))
    shown = [line for line in lines(capsys.readouterr().err) if line.startswith("Warning: ")]
    assert shown == ["Warning: Kept.", "Warning: Dropped on resume.", "Warning: In its place.", "Warning: At the end."]


def test_status_ends_with_the_picks_each_familys_best_and_the_baselines(capsys):
    scores = {"val_accuracy": 0.9, "test_error": 0.5, "test_accuracy": 0.8}
    summary = summary_with(
        state="finished",
        seconds=3725,
        data=DataSummary(folds=2),
        picks={"best": pick("ensemble", [0, 1], **scores), "single": pick("ant", [1], **scores)},
        families={"ant": FamilyStanding(trials=2, best_trial=1, val_error=0.4, params=70), "dndt": FamilyStanding()},
        baselines={"constant": Scores(val_error=0.7, **scores), "cart": Scores(val_error=0.6, **scores)},
    )
    print_status(summary)
    assert lines(capsys.readouterr().out) == [
        "finished | 1:02:05 | trials: 0 complete",
        "val test test",
        "model log_loss log_loss accuracy params",
        "best ensemble of 4 0.4000 0.5000 80.0% 1,200",
        "single ant #1 0.4000 0.5000 80.0% 1,200",
        "family best ant #1 0.4000 70",
        "baseline cart 0.6000 0.5000 80.0%",
        "baseline constant 0.7000 0.5000 80.0%",
    ]


def test_a_refitted_picks_error_is_named_an_estimate_and_its_size_and_notes_follow(capsys):
    card = pick("dndt", [2], refitted=True, terms=12, cells=1300)
    tree = pick("ant", [1], refitted=True, notes=["Plain splits would cost 3%."])
    summary = summary_with(state="finished", picks={"best": card, "readable": tree, "scorecard": card})
    print_status(summary)
    assert lines(capsys.readouterr().out)[-4:] == [
        "scorecard dndt #2 † 0.4000 1,200",
        "† A cross-validated estimate: the pick itself was then fitted on all rows.",
        "best, scorecard: 12 terms, 1,300 cells.",
        "readable: Plain splits would cost 3%.",
    ]
    SearchDisplay().suggest_commands(summary)
    assert "treetune explain job:scorecard --out job-scorecard.html" in capsys.readouterr().err


def test_the_pick_to_explain_is_any_that_a_family_declares(capsys, monkeypatch):
    monkeypatch.setattr(FAMILIES["dndt"], "pick", FamilyPick("grid", "grid of cells"))
    picks = {"best": pick("ant", [0])}
    SearchDisplay().suggest_commands(summary_with(picks=picks))
    assert "treetune explain job --out" in capsys.readouterr().err
    SearchDisplay().suggest_commands(summary_with(picks=picks | {"grid": pick("dndt", [1])}))
    assert "treetune explain job:grid --out" in capsys.readouterr().err


def test_users_text_cannot_steer_the_terminal(capsys):
    assert printable("a\x1b[2J\né") == "a\\x1b[2J\né"
    print_status(summary_with(warnings=["[red]\x07"]))
    assert "Warning: [red]\\x07" in capsys.readouterr().out


def test_an_empty_list_of_jobs_says_so(capsys):
    print_jobs([])
    assert capsys.readouterr().out == "There are no jobs.\n"


def test_the_display_and_the_families_load_without_numpy():
    code = "import sys, treetune.display; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def test_a_long_read_says_how_far_it_is_and_a_short_one_nothing(capsys, monkeypatch):
    with progress.showing_reading():
        list(counting("Reading columns", range(4)))
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.01)
    with progress.showing_reading():
        for number in counting("Reading columns", range(2)):
            wait_for(lambda share=number * 50: f"Reading columns: {share}%" in capsys.readouterr().err, seconds=30)
