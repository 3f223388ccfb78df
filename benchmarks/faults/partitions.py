"""Cuts and heals the links between the hosts of a live deployment, and then audits what it published.

python -m benchmarks.faults.partitions [--faults 60] [--seed 1] [--keep FOLDER]

Each host is a network namespace on one bridge, and nftables drops the packets of a link that is cut. The program
first moves into a namespace of its own, so nothing here can reach or change the machine's network. It needs Linux,
`unshare`, `nsenter`, `ip` and `nft`. The traffic and the audit are those of `benchmarks.faults.chaos`.
"""

import contextlib
import os
import secrets
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

from benchmarks.faults import chaos
from tests.support.processes import RedisProcess, ServeProcess

# The clients and the audit are on the bridge itself.
ADDRESSES = {name: f"10.77.0.{n}" for n, name in enumerate(["clients", "ledger", "log", "serve-a", "serve-b"], 1)}
SERVICES = ("serve-a", "serve-b")
# Past the lease (10 s) and the timeout on Redis (5 s).
LONGEST_CUT = 14

RULES = """
table inet links {
    set cut { type ipv4_addr; }
    chain input { type filter hook input priority 0; ip saddr @cut counter drop; }
}
"""


class Host:
    """`within` starts a command that runs on it."""

    def __init__(self, within=()):
        self.within = list(within)

    def run(self, *command, stdin=None):
        return subprocess.run(
            [*self.within, *command], input=stdin, text=True, check=True, stdout=subprocess.PIPE
        ).stdout

    def join(self, device, name):
        self.run("ip", "address", "add", f"{ADDRESSES[name]}/24", "dev", device)
        for each in ("lo", device):
            self.run("ip", "link", "set", "dev", each, "up")
        self.run("nft", "-f", "-", stdin=RULES)

    def dropped(self):
        return int(self.run("nft", "list", "chain", "inet", "links", "input").split("packets ")[1].split()[0])


@contextlib.contextmanager
def new_host(bridge, name):
    """The namespace lasts as long as its first process, which ends when its input is closed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read _"], **pipes) as first:
        first.stdout.readline()
        bridge.run("ip", "link", "add", "name", name, "type", "veth", "peer", "name", "eth0", "netns", str(first.pid))
        bridge.run("ip", "link", "set", "dev", name, "master", "bridge0", "up")
        host = Host(["nsenter", "--target", str(first.pid), "--net"])
        host.join("eth0", name)
        yield host


class Network:
    """Two services, a Redis with the ledger and a log, and a Redis with a second log. The storage is one folder."""

    WEIGHTS = MappingProxyType(
        {
            f"{link}: {way}": weight
            for link, weight in (("serve and ledger", 3), ("serve and log", 2), ("serve and clients", 1))
            for way in ("both ways", "from serve", "to serve")
        }
        | {"serve and all others: both ways": 2}
    )

    def __init__(self, folder, spec):
        self._folder, self._spec = folder, spec
        self.storage, self.token = folder / "storage", secrets.token_hex(16)
        self._cut, self._running = set(), []
        self.injected, self.problems = Counter(), []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            bridge = Host()
            bridge.run("ip", "link", "add", "name", "bridge0", "type", "bridge")
            bridge.join("bridge0", "clients")
            self._hosts = {name: stack.enter_context(new_host(bridge, name)) for name in list(ADDRESSES)[1:]}
            self._hosts["clients"] = bridge
            self.redises = [stack.enter_context(self._redis(name)) for name in ("ledger", "log")]
            self.services = [stack.enter_context(self._service(name)) for name in SERVICES]
            self.urls = [f"http://{ADDRESSES[name]}:8000" for name in SERVICES]
            self._threads = stack.enter_context(ThreadPoolExecutor(16))
            self._stack = stack.pop_all()
        return self

    def _redis(self, name):
        return RedisProcess(self._folder / name, self._hosts[name].within, bind=ADDRESSES[name], protected_mode="no")

    def _service(self, name):
        options = ["--redis", self.redises[0].url, "--new-budget", "--storage", self.storage, "--ray", "none"]
        options += [
            "--shards",
            2,
            "--host",
            ADDRESSES[name],
            *(w for each in self.redises for w in ("--log", each.url)),
        ]
        env = {"XDG_STATE_HOME": str(self._folder / name), "STREAM_DP_ADMIN_TOKENS": self.token}
        log, within = self._folder / f"{name}.log", self._hosts[name].within
        return ServeProcess(log, self._spec, *options, port=8000, env=env, within=within)

    def __exit__(self, *_):
        with self._stack:
            print("packets dropped:", ", ".join(f"{host.dropped():,} at {name}" for name, host in self._hosts.items()))
            takeovers = sum(service.log.read_text().count("closing windows") for service in self.services)
            print(f"times that a service began or resumed closing windows: {takeovers}")

    def inject(self, fault, choice, length):
        """Start a cut. `choice` and `length` are in [0, 1). False if it would overlap one on the same link."""
        link, way = fault.removeprefix("serve and ").split(": ")
        others = ["clients", "ledger", "log"] if link == "all others" else [link]
        for service in SERVICES if choice < 0.5 else reversed(SERVICES):
            paths = {(service, other) for other in others if way != "to serve"}
            paths |= {(other, service) for other in others if way != "from serve"}
            if not paths & self._cut:
                self._cut |= paths
                self._filter("add", paths)
                self._running.append(self._threads.submit(self._heal, paths, 1 + length * (LONGEST_CUT - 1)))
                self.injected[fault] += 1
                return True
        return False

    def _filter(self, action, paths):
        for source, target in paths:
            self._hosts[target].run("nft", action, "element", "inet", "links", "cut", f"{{ {ADDRESSES[source]} }}")

    def _heal(self, paths, seconds):
        time.sleep(seconds)
        self._filter("delete", paths)
        self._cut.difference_update(paths)

    def mend(self):
        """Wait until every link is healed. No process is ever restarted."""
        while self._running:
            self._running.pop().result()
        for service in self.services:
            assert service.process.poll() is None, f"a service exited: {service.log.read_text()[-500:]}"


if __name__ == "__main__":
    if os.environ.get("PARTITIONS_INSIDE") != str(os.getpid()):
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
        command = [*unshare, sys.executable, "-m", "benchmarks.faults.partitions", *sys.argv[1:]]
        os.execvpe("unshare", command, os.environ | {"PARTITIONS_INSIDE": str(os.getpid())})
    sys.exit(chaos.main(Network, __doc__, faults=60))
