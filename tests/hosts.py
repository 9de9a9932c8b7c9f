"""Several hosts on this machine: each with its own network, processes, name and disk, and no way out."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from support import user_environment, wait_for


class Host:
    """`disk` is the same path on every host, and on each a different empty file system."""

    def __init__(self, name, address, disk, names):
        self.name, self.address, self.disk = name, address, disk
        script = (
            f"mount -t tmpfs none {disk} && mount -t tmpfs none /dev/shm && hostname {name} && ip link set lo up"
            f' && echo "$0" >{disk}/hosts && mount --bind {disk}/hosts /etc/hosts && echo ready && read -r _'
        )
        namespaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._holder = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-c", script, names], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline() == b"ready\n"
        self.pid = psutil.Process(self._holder.pid).children()[0].pid
        self._started = []

    def start(self, *command, environment=None, **options):
        places = {"HOME": self.disk, "TMPDIR": self.disk, "RAY_TMPDIR": self.disk}
        own = user_environment(f"{self.disk}/home") | places | (environment or {})
        own["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        entering = [
            "nsenter",
            f"--target={self.pid}",
            "--net",
            "--mount",
            "--uts",
            "--pid",
            "env",
            f"--chdir={self.disk}",
        ]
        self._started.append(subprocess.Popen([*entering, *map(str, command)], env=own, text=True, **options))
        return self._started[-1]

    def run(self, *command, given=None, expect=0, environment=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        stdout, stderr = (process := self.start(*command, environment=environment, **pipes)).communicate(given, 600)
        assert expect in (None, process.returncode), stdout + stderr
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def write(self, path, text):
        self.run("sh", "-c", 'mkdir -p "$(dirname "$0")" && cat >"$0"', path, given=text)

    def wait_until(self, *command, environment=None, pause=1.0):
        def succeeds():
            time.sleep(pause)
            return self.run(*command, expect=None, environment=environment).returncode == 0

        wait_for(succeeds, 400)

    def power_off(self):
        """SIGKILL for every process of the host."""
        self._holder.kill()
        for process in (self._holder, *self._started):
            process.wait()


class Network(ExitStack):
    """The first host is the switch. There is no default route."""

    def __init__(self, *names):
        super().__init__()
        self._addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, start=1)}

    def __enter__(self):
        disk = self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # short enough for Ray's sockets
        names = "\n".join(["127.0.0.1 localhost", *(f"{at} {name}" for name, at in self._addresses.items())])
        hosts = []
        for name, address in self._addresses.items():
            hosts.append(Host(name, address, disk, names))
            self.callback(hosts[-1].power_off)
        switch, *others = hosts
        switch.run("ip", "-batch", "-", given=f"link add lan type bridge\n{_bring_up(switch)}")
        for number, host in enumerate(others):
            # Outside the switch's own process namespace, where the other host's id means nothing.
            cable = f"link add port{number} type veth peer name lan netns {host.pid}\n"
            cable += f"link set port{number} master lan up\n"
            subprocess.run(
                ["nsenter", f"--target={switch.pid}", "--net", "ip", "-batch", "-"], input=cable.encode(), check=True
            )
            host.run("ip", "-batch", "-", given=_bring_up(host))
        return hosts


def _bring_up(host):
    return f"address add {host.address}/24 dev lan\nlink set lan up\n"
