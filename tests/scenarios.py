"""Running a script that starts a Ray of its own, which a test's process must not."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support import user_environment

from treetune.search.system.processes import end_session


def run_scenarios(script):
    """Run `script` with a scratch folder as its argument and its home, and return the `seen.json` left there."""
    search_path = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # short enough for Ray's sockets
        process = subprocess.Popen(
            [sys.executable, "-P", script, scratch],
            env=user_environment(scratch) | {"PYTHONPATH": os.pathsep.join(search_path)},
            cwd=scratch,
            start_new_session=True,
        )
        try:
            assert process.wait(600) == 0
        finally:
            process.kill()
            end_session(process.pid)
        return json.loads(Path(scratch, "seen.json").read_text())
