"""Two hosts on one Linux machine, which share its files and talk only through one virtual cable.

Each is a network namespace, with a name, shared memory and a boot id of its own, so that MPI
cannot tell that they are neighbours. Making them needs root and iproute2.
"""

import contextlib
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
ADDRESSES = {"left": "192.0.2.1", "right": "192.0.2.2"}  # reserved for examples
CABLE = "eth0"

# Stands in for rsh: `login HOST WORDS...` has a shell on that host run the words.
LOGIN = """#!/bin/sh
host=$1
shift
exec ip netns exec {prefix}-$host unshare --uts --ipc --mount sh -ec "
    echo $host > /proc/sys/kernel/hostname
    mount --bind {folder}/hosts /etc/hosts
    mount --bind {folder}/$host.id /proc/sys/kernel/random/boot_id
    mount -t tmpfs tmpfs /dev/shm
    exec $*"
"""

# A process of its own that waits for its input to close, so it cleans up even if we are killed.
SWEEP = """
read nothing
for namespace in "$@"; do
    ip netns pids $namespace | xargs -r kill -KILL
    ip netns delete $namespace
done 2> /dev/null
"""


class Unavailable(Exception):
    """This machine does not allow it, for the reason given."""


def _run(*command):
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise Unavailable(f"there is no `{command[0]}`") from None
    except subprocess.CalledProcessError as error:
        raise Unavailable(f"`{Path(command[0]).name}` says: {error.stderr.strip()}") from None


class Hosts:
    def __init__(self, prefix, login):
        self.namespaces = {host: f"{prefix}-{host}" for host in ADDRESSES}
        self._login = str(login)

    def mpiexec(self, *program):
        """The command that runs `program` as one rank on each host, from the first of them."""
        launch = [MPIEXEC, "-launcher", "rsh", "-launcher-exec", self._login]
        words = map(str, [*launch, "-hosts", ",".join(ADDRESSES), "-n", 2, *program])
        return [self._login, "left", shlex.join(words)]

    def shape(self, rate):
        """Limit the cable to a rate such as "1gbit", in each direction."""
        # The burst is two of the kernel's 64 KB segments: a millisecond's worth at 1 Gbit/s.
        limit = ["tbf", "rate", rate, "burst", "128kb", "latency", "50ms"]
        for namespace in self.namespaces.values():
            _run("tc", "-n", namespace, "qdisc", "replace", "dev", CABLE, "root", *limit)

    def bytes_sent(self):
        """What each host has put on the cable so far."""
        return [end["stats64"]["tx"]["bytes"] for end in self._ends()]

    def wait_for_the_cable(self):
        """The kernel may take a second to notice it, and MPI passes over a link that is down."""
        for _ in range(100):
            if all(end["operstate"] == "UP" for end in self._ends()):
                return
            time.sleep(0.1)
        raise TimeoutError("the link between the hosts stays down")

    def _ends(self):
        show = ["-json", "-statistics", "link", "show", CABLE]
        return [json.loads(_run("ip", "-n", name, *show))[0] for name in self.namespaces.values()]

    def processes(self):
        return "".join(_run("ip", "netns", "pids", ns) for ns in self.namespaces.values()).split()


@contextlib.contextmanager
def two_hosts():
    """The hosts. They go at the end of the block, with whatever still runs on them."""
    if MPIEXEC is None or "HYDRA" not in _run(MPIEXEC, "--version"):
        raise Unavailable("there is no mpiexec of MPICH's")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        prefix, login = f"plugrad-{uuid.uuid4().hex[:12]}", folder / "login"
        login.write_text(LOGIN.format(prefix=prefix, folder=folder))
        login.chmod(0o700)
        names = {"localhost": "127.0.0.1", **ADDRESSES}
        (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))
        hosts = Hosts(prefix, login)
        left, right = hosts.namespaces.values()
        sweep = ["sh", "-c", SWEEP, "sweep", left, right]
        stack.enter_context(subprocess.Popen(sweep, stdin=subprocess.PIPE, start_new_session=True))
        for namespace in (left, right):
            _run("ip", "netns", "add", namespace)
        _run("ip", "-n", left, "link", "add", CABLE, "type", "veth", "peer", CABLE, "netns", right)
        for host, namespace in hosts.namespaces.items():
            _run("ip", "-n", namespace, "address", "add", f"{ADDRESSES[host]}/24", "dev", CABLE)
            for device in ("lo", CABLE):
                _run("ip", "-n", namespace, "link", "set", device, "up")
            (folder / f"{host}.id").write_text(f"{uuid.uuid4()}\n")
            _run(login, host, "true")
        hosts.wait_for_the_cable()
        yield hosts
