"""MinIO, in a network namespace of its own from which it can reach nothing, behind a port on our loopback.

Run as a program, this file is the inside of that namespace: it starts the server, and relays the connections that
arrive on a listening socket which was opened outside.
"""

import asyncio
import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

INNER_PORT = 9000


class S3Process:
    """`environment` has the variables that lead a client here, and nowhere else.

    With a `region`, the server refuses requests that are signed for another, such as that of `environment`.
    """

    def __init__(self, folder, region=None):
        self.folder, self.region = Path(folder), region
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.listener.getsockname()[1]}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        }

    def new_bucket(self):
        """The URL of an empty bucket. Call it with `environment` in force."""
        name = f"bucket-{secrets.token_hex(4)}"
        self.client().create_bucket(Bucket=name)
        return f"s3://{name}"

    def client(self):
        """botocore's. Call it with `environment` in force."""
        from botocore.session import Session

        endpoint = self.environment["AWS_ENDPOINT_URL"]
        return Session().create_client("s3", self.region or "us-east-1", endpoint_url=endpoint)

    def __enter__(self):
        settings = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.environment["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.environment["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            **({"MINIO_SITE_REGION": self.region} if self.region else {}),
        }
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
        self.process = subprocess.Popen(
            [*unshare, sys.executable, "-P", __file__, str(self.listener.fileno()), self.folder / "data"],
            env=settings,
            stdout=subprocess.PIPE,
            pass_fds=[self.listener.fileno()],
            start_new_session=True,
        )
        if not self.process.stdout.readline():
            self.__exit__()
            raise RuntimeError("the S3 server did not start")
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.listener.close()


async def _copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


async def _relay(outer_reader, outer_writer):
    reader, writer = await asyncio.open_connection("127.0.0.1", INNER_PORT)
    await asyncio.gather(_copy(outer_reader, writer), _copy(reader, outer_writer))


def _is_ready():
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", INNER_PORT)) as connection:
        connection.sendall(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        return b" 200 " in connection.recv(64)


async def _serve(listener, folder):
    parent = os.getppid()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{INNER_PORT}", folder]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 90
        while not _is_ready():
            assert server.poll() is None and time.monotonic() < deadline, "MinIO did not start"
            time.sleep(0.05)
        await asyncio.start_server(_relay, sock=listener)
        print("ready", flush=True)
        while os.getppid() == parent:
            await asyncio.sleep(1)
    finally:
        server.kill()


if __name__ == "__main__":
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2]))
