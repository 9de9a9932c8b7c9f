import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import user_environment

ROOT = Path(__file__).parent.parent
FOLDERS = ("app", "inputs", "models", "reports", "search", "workers")


@pytest.mark.slow
def test_the_wheel_holds_treetune_alone_and_runs_the_demo_outside_the_checkout(tmp_path, home):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / file, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True, cwd=tmp_path
    )
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"treetune"}
    assert len(list(site.rglob("*.py"))) == sum(len(list((ROOT / folder).rglob("*.py"))) for folder in FOLDERS)

    command = [sys.executable, "-m", "treetune", "demo", "--budget", "15s", "--json"]
    environment = user_environment(home) | {"PYTHONPATH": str(site)}
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["state"], result["data"]["rows"]) == ("finished", 455)
    assert "test_error" in result["picks"]["best"]
