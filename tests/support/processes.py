"""Real processes for tests and benchmarks: Redis, `stream-dp serve` and one-off commands."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import redis

from stream_dp.store.redis.embedded import find_server

PROGRAM = [sys.executable, "-m", "stream_dp"]


def wait_for(condition, seconds=90, what="the condition"):
    """The first true result. The limit only ends a hung test; nothing is asserted about speed."""
    deadline, pause = time.monotonic() + seconds, 0.004
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause := min(1.5 * pause, 0.05))
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def stream_dp(*args, **options):
    return subprocess.run([*PROGRAM, *map(str, args)], capture_output=True, text=True, timeout=300, **options)


class RedisProcess:
    """On a loopback port, with the settings that the ledger requires unless `settings` says otherwise.

    `within` is the start of a command that runs it elsewhere, as in a network namespace.
    """

    def __init__(self, folder, within=(), **settings):
        self.within = within
        self.folder, self.port = Path(folder), free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.settings = {"bind": "127.0.0.1", "port": self.port, "appendonly": "yes", "appendfsync": "always"}
        self.settings |= {"save": "", "logfile": "redis.log"} | {k.replace("_", "-"): v for k, v in settings.items()}
        self.url = f"redis://{self.settings['bind']}:{self.port}"
        self.client = redis.Redis.from_url(self.url, password=settings.get("requirepass"), retry=None)
        self.process = None

    def start(self):
        words = [word for name, value in self.settings.items() for word in (f"--{name}", str(value))]
        self.process = subprocess.Popen([*self.within, find_server() or "redis-server", *words], cwd=self.folder)
        wait_for(self._answers, what="Redis")

    def _answers(self):
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()


class ServeProcess:
    """`stream-dp serve` in a process group of its own, with its stderr in `log`. Port 0 takes a free one."""

    def __init__(self, log, *args, port=0, env=None, within=()):
        self.within = within
        self.log, self.args, self.port, self.env = Path(log), args, port, env or {}
        self.process, self.url = None, None

    def start(self):
        with self.log.open("ab") as log:
            offset = log.tell()
            self.process = subprocess.Popen(
                [*self.within, *PROGRAM, "serve", *map(str, self.args), "--port", str(self.port)],
                stderr=log,
                env=os.environ | self.env,
                start_new_session=True,
            )

        def address():
            output = self.log.read_bytes()[offset:].decode()
            assert self.process.poll() is None, output
            return re.search(r"serving .* at (\S+:(\d+))\n", output)

        found = wait_for(address, 180, "the service")
        self.url, self.port = found[1], int(found[2])

    def stop(self):
        """Ask it to end, and return its exit code."""
        self.process.terminate()
        return self.process.wait(90)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        try:
            if self.process.poll() is None:
                self.stop()
        finally:
            self.kill()
