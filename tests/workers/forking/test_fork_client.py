import os
import subprocess
import sys

from treetune.workers.forking import fork_client


def test_without_its_server_it_runs_rays_own_script(tmp_path):
    script = tmp_path / "setup_worker.py"
    script.write_text("import sys; print(*sys.argv[1:])")
    variables = {fork_client.ADDRESS_VARIABLE: str(tmp_path / "gone"), fork_client.FALLBACK_VARIABLE: str(script)}
    command = [sys.executable, fork_client.__file__, "worker.py", "--language=PYTHON"]
    assert subprocess.check_output(command, env=os.environ | variables, text=True) == "worker.py --language=PYTHON\n"
