import signal

import pytest
from support import require_redis, start, treetune, wait_for

pytestmark = pytest.mark.slow


def test_ctrl_c_while_the_database_is_made_does_not_spoil_the_next_start(tmp_path):
    require_redis()
    try:
        first = start(tmp_path, "cluster", "up", "--cpus=1")
        wait_for(lambda: any(tmp_path.glob("cluster/**/mlflow.db")))
        first.send_signal(signal.SIGINT)
        _, stderr = first.communicate(timeout=120)
        assert first.returncode == 130, stderr
        treetune(tmp_path, "cluster", "up", "--cpus=1")
        treetune(tmp_path, "cluster", "status")
        assert not list(tmp_path.glob("cluster/*.draft-*"))
    finally:
        treetune(tmp_path, "cluster", "down")
