"""A real PostgreSQL, on a loopback port."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.processes import free_port, wait_for


def initdb_path():
    """Debian keeps the server's programs off PATH."""
    return str(max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="initdb"))


class PostgresProcess:
    """It refuses to run as root, so for root it runs as `nobody`, in a folder that `nobody` can reach."""

    def __init__(self, initdb):
        self.programs, self.port = Path(initdb).resolve().parent, free_port()
        self.url = f"postgresql://tester@127.0.0.1:{self.port}"

    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="stream-dp-postgres-")
        self.options = {"cwd": self.folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        settings = ["--username=tester", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self.programs / "initdb", *settings, "data"], check=True, **self.options)
        self.start()
        return self

    def start(self):
        # Not UTC, so that a time which lost its zone on the way would show.
        settings = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F", "-c", "timezone=Asia/Tokyo"]
        self.process = subprocess.Popen([self.programs / "postgres", "-D", "data", *settings], **self.options)
        wait_for(self._answers, what="PostgreSQL")

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def _answers(self):
        assert self.process.poll() is None, "PostgreSQL did not start"
        with suppress(psycopg.OperationalError), psycopg.connect(f"{self.url}/postgres"):
            return True

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)
