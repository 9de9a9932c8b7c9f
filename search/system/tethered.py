"""Runs a module that must not outlive whoever started it: python -m treetune.search.system.tethered MODULE ARGUMENT...

`start_tethered` does so. Its pipe closes however the starter ends, also by `kill -9`, and the whole session ends then.
"""

import os
import runpy
import shutil
import sys
import threading
from pathlib import Path

from treetune.search.system.processes import SCRATCH_VARIABLE, end_session


def _end_with_the_starter(pipe: int) -> None:
    while os.read(pipe, 1024):
        pass
    end_session(os.getpid())
    if scratch := os.environ.get(SCRATCH_VARIABLE):
        shutil.rmtree(Path(scratch), ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_starter, args=[os.dup(sys.stdin.fileno())], daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
