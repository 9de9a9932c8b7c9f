import psutil
import pytest

from treetune.inputs.files.memory import memory_limit

MACHINE = psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/", {"memory.max": "1000\n"}, 1000),
        ("0::/", {"memory.max": "max\n"}, MACHINE),
        ("0::/pod/own", {"pod/memory.max": "2000\n", "pod/own/memory.max": "max\n"}, 2000),
        ("4:memory:/docker/own\n0::/", {"memory/memory.limit_in_bytes": "3000\n"}, 3000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": f"{2**63 - 4096}\n"}, MACHINE),
        (None, {}, MACHINE),
    ],
)
def test_the_limit_is_the_least_of_the_machines_and_its_control_groups(membership, files, limit, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path) == limit
