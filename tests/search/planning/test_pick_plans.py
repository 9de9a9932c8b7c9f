"""A family that declares a pick needs no line outside its own folder and the registry."""

import json
import subprocess
import sys
from pathlib import Path

# In a process of its own, since the settings are made from the registry as it is when they are first imported.
PROGRAM = """
import json, sys
from treetune.models.base.family import FamilyPick
from treetune.models.registry import FAMILIES

class StumpFamily(type(FAMILIES["dndt"])):
    name = "stump"
    pick = FamilyPick("stump", "decision stump")

FAMILIES["stump"] = StumpFamily()

sys.path.append(sys.argv[1])
import typer
from support import customers, prepared
from treetune import InputError, TreeSearchClassifier
from treetune.cli import app
from treetune.search.job.spec import make_spec
from treetune.search.planning.plan import make_plan

def planned(**settings):
    try:
        plan = make_plan(make_spec(settings), prepared().dataset.problem)
    except InputError as error:
        return str(error)
    return [list(plan.families), list(plan.pick_plans)]

x = customers(n_rows=60)
y = x.pop("churn")
quick = {"epochs": 2, "trees": 2}
both = {"dndt": quick, "stump": quick}
beside = TreeSearchClassifier(trials=3, families="dndt,stump", set=both, pick="stump", folds=1)
alone = TreeSearchClassifier(trials=1, stump=True, set={"stump": quick}, folds=1)
print(json.dumps({
    "help": {each.opts[0]: each.help for each in typer.main.get_command(app).commands["search"].params}["--stump"],
    "default": planned(),
    "alone": planned(stump=True),
    "others": planned(families="ant"),
    "no room": planned(trials=3, set={"stump.trees": 2}),
    "two": planned(stump=True, readable=True),
    "fitted": [model.fit(x, y).predictor_.members[0].family for model in (beside, alone)],
}))
"""


def test_a_new_family_with_a_pick_gets_its_switch_its_trials_and_its_pick():
    tests = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-P", "-c", PROGRAM, tests], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["help"] == "Spend the whole budget on one decision stump."
    assert seen["default"] == [["treenet", "dndt", "ant"], ["scorecard", "readable", "stump"]]
    assert seen["alone"] == [["stump"], ["stump"]]
    assert seen["others"] == [["ant"], ["readable"]]
    assert "stump.trees is a setting of the decision stump, but --trials 3 leaves it no room" in seen["no room"]
    assert "would each take the whole budget" in seen["two"]
    assert seen["fitted"] == ["stump", "stump"]
