"""A Ray cluster of several nodes on this machine, confined to loopback, and its shards' processes."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from stream_dp.engine.cluster.runtime import confined


def descendants(ancestor):
    """The command line of each, by process id."""
    listing = subprocess.run(["ps", "-Aww", "-o", "pid=,ppid=,args="], capture_output=True, text=True, check=True)
    rows = [line.split(None, 2) for line in listing.stdout.splitlines()]
    found = {ancestor: ""}
    while more := {int(row[0]): row[-1] for row in rows if int(row[1]) in found and int(row[0]) not in found}:
        found |= more
    del found[ancestor]
    return found


def send_signal(process_id, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(process_id, number)


def _raylet(node):
    return node.all_processes["raylet"][0].process.pid


class Nodes:
    """A head that offers no CPU, and so gets no shard, and some workers. Processes started inside can join."""

    def __init__(self, workers):
        self._count = workers
        self._stack = contextlib.ExitStack()
        self.workers = []

    def __enter__(self):
        with self._stack as stack:
            self._folder = Path(tempfile.mkdtemp(prefix="sdp-", dir="/tmp"))
            stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
            # Or Ray would advertise this cluster to every other program on the machine.
            stack.enter_context(mock.patch.dict(os.environ, RAY_TMPDIR=str(self._folder)))
            (self._folder / "ray").mkdir()
            with confined(self._folder):
                from ray.cluster_utils import Cluster

                self._cluster = Cluster()
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            stack.callback(self._shut_down)
            self._start(num_cpus=0, temp_dir=str(self._folder))
            self.address = self._cluster.address
            for _ in range(self._count):
                self.add()
            self._stack = stack.pop_all()
        return self

    def _start(self, **options):
        with confined(self._folder):
            return self._cluster.add_node(
                node_ip_address="127.0.0.1", include_dashboard=False, num_gpus=0, resources={"TPU": 0}, **options
            )

    def add(self, **environment):
        with mock.patch.dict(os.environ, environment):
            self.workers.append(self._start(num_cpus=1))

    def lose(self, node):
        """As when its machine loses power."""
        self.workers.remove(node)
        self._kill(node)

    def _kill(self, node):
        processes = descendants(_raylet(node))
        self._cluster.remove_node(node, allow_graceful=False)
        for process_id in processes:
            send_signal(process_id, signal.SIGKILL)

    def shards(self, *nodes):
        """The process ids of the shards on these nodes, or on all."""
        raylets = [_raylet(node) for node in nodes or list(self.workers)]
        return sorted(
            pid for r in raylets for pid, line in descendants(r).items() if line.startswith("ray::ShardActor")
        )

    def _shut_down(self):
        for node in reversed(self._cluster.list_all_nodes()):
            self._kill(node)
        self._cluster.shutdown()

    def __exit__(self, *_):
        self._stack.close()
