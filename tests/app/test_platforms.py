import subprocess
import sys

AS_ON_WINDOWS = """
import platform, signal
platform.system = lambda: "Windows"
del signal.SIGHUP
from treetune.cli import main
main()
"""


def test_windows_is_told_of_wsl_at_once():
    done = subprocess.run([sys.executable, "-P", "-c", AS_ON_WINDOWS, "demo"], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "WSL" in done.stderr
