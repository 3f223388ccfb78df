"""A deployment of real processes, and the faults that it is put through. Each fault mends itself."""

import contextlib
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

from tests.support.nodes import Nodes, send_signal
from tests.support.processes import RedisProcess, ServeProcess, free_port

# How often each fault is drawn, and the longest that it lasts, in seconds. The longest pauses outlast the
# lease (10 s), the patience with a silent shard (13 s) and the timeout on Redis (5 s).
FAULTS = {
    "kill service": (3, 1),
    "terminate service": (2, 1),
    "pause service": (4, 14),
    "kill shard": (5, 0),
    "pause shard": (4, 16),
    "kill redis": (6, 2),
    "pause redis": (5, 7),
    "lose node": (1, 0),
    "hide storage": (3, 5),
}


class Deployment:
    """Two services on one Ray cluster. One Redis holds the ledger and a log, and another a second log.

    The storage is reached through a link, so that it can vanish as an unmounted volume does.
    """

    WEIGHTS = MappingProxyType({fault: weight for fault, (weight, _) in FAULTS.items()})
    token = None

    def __init__(self, folder, spec):
        self.storage, self._link = folder / "storage", folder / "mounted"
        self._folder, self._spec = folder, spec
        self._stack = contextlib.ExitStack()
        self._busy, self._running = set(), []
        self.injected, self.problems = Counter(), []

    def __enter__(self):
        with self._stack as stack:
            self.redises = [stack.enter_context(RedisProcess(self._folder / name)) for name in ("ledger", "log")]
            self.nodes = stack.enter_context(Nodes(2))
            options = ["--redis", self.redises[0].url, "--new-budget", "--ray", self.nodes.address, "--shards", 2]
            self.storage.mkdir()
            self._link.symlink_to(self.storage)
            options += ["--storage", self._link]
            options += [word for redis in self.redises for word in ("--log", redis.url)]
            env = {"XDG_STATE_HOME": str(self._folder)}
            self.services = [
                ServeProcess(self._folder / f"serve-{index}.log", self._spec, *options, port=free_port(), env=env)
                for index in range(2)
            ]
            for service in self.services:
                stack.callback(lambda service=service: service.process and service.kill())
            self._threads = stack.enter_context(ThreadPoolExecutor(16))
            list(self._threads.map(ServeProcess.start, self.services))
            self.urls = [service.url for service in self.services]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def inject(self, fault, choice, length):
        """Start a fault. `choice` and `length` are in [0, 1). False if all its targets are under another."""
        self._notice_exits()
        action, kind = fault.split()
        if kind == "node":
            # Ray ties a node's life to the thread that starts it.
            self.nodes.lose(max(self.nodes.workers, key=lambda node: len(self.nodes.shards(node))))
            self.nodes.add()
            self.injected[fault] += 1
            return True
        targets = {"service": self.services, "redis": self.redises, "storage": [self._link]}.get(kind)
        free = [target for target in targets or self.nodes.shards() if target not in self._busy]
        if free:
            target = free[int(choice * len(free))]
            self._begin(target, getattr(self, f"_{action}_{kind}"), length * FAULTS[fault][1])
            self.injected[fault] += 1
        return bool(free)

    def mend(self):
        """Wait until every fault is over."""
        self._notice_exits()
        while self._running:
            self._running.pop().result()

    def _begin(self, target, work, seconds):
        self._busy.add(target)
        self._running.append(self._threads.submit(work, target, seconds))
        self._running[-1].add_done_callback(lambda _: self._busy.discard(target))

    def _notice_exits(self):
        for service in self.services:
            if service not in self._busy and (code := service.process.poll()) is not None:
                self.problems.append(f"a service exited unasked with {code}: {service.log.read_text()[-300:]}")
                self._begin(service, self._kill_service, 0)

    def _kill_service(self, service, seconds):
        service.kill()
        time.sleep(seconds)
        # A service does not start while Redis or the storage is away. A supervisor would try again.
        for _ in range(10):
            with contextlib.suppress(AssertionError):
                return service.start()
            service.kill()
        return service.start()

    def _terminate_service(self, service, seconds):
        if code := service.stop():
            self.problems.append(f"a service answered SIGTERM with exit code {code}")
        self._kill_service(service, seconds)

    def _pause_service(self, service, seconds):
        self._pause_shard(service.process.pid, seconds)

    def _kill_shard(self, process_id, _):
        send_signal(process_id, signal.SIGKILL)

    def _pause_shard(self, process_id, seconds):
        send_signal(process_id, signal.SIGSTOP)
        time.sleep(seconds)
        send_signal(process_id, signal.SIGCONT)

    def _hide_storage(self, link, seconds):
        for target, pause in ((self._folder / "nowhere" / "storage", seconds), (self.storage, 0)):
            link.with_suffix(".new").symlink_to(target)
            link.with_suffix(".new").replace(link)
            time.sleep(pause)

    def _kill_redis(self, redis, seconds):
        redis.kill()
        time.sleep(seconds)
        redis.start()

    def _pause_redis(self, redis, seconds):
        self._pause_shard(redis.process.pid, seconds)
