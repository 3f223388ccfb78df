"""The whole program as a process: where it connects, and what it leaves behind."""

import ipaddress
import os
import re
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from stream_dp import ServiceError, UsageError
from stream_dp.engine.cluster.runtime import ray_session
from stream_dp.user_state import notes_folder
from tests.support.processes import PROGRAM, wait_for
from tests.support.specs import write_spec

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def marked(mark):
    """Names of the processes with the mark in their environment, or for Redis, which rewrites that, in their folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if mark.encode() in (process / "environ").read_bytes() or mark in str((process / "cwd").readlink()):
                found.append((process / "cmdline").read_bytes().split(b"\0")[0].split(b"/")[-1])
        except OSError:
            continue
    return found


def test_the_demo_runs_down_its_budget_and_addresses_only_loopback(tool, tmp_path):
    trace = tmp_path / "trace"
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    command = [tool("strace"), "-f", "--seccomp-bpf", "-qq", "-s", "0", "-e", calls, "-o", trace, *PROGRAM, "demo"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    left = [float(found) for found in re.findall(r"budget \S+ ([0-9.]+)% left", result.stdout)]
    assert len(left) == 8
    assert left[:7] == sorted(set(left[:7]), reverse=True)
    assert (result.stdout.count("  oceania "), result.stdout.count("withheld: ")) == (7, 1)
    # A note of its ledger would refuse the next demo.
    assert ("/#token=" in result.stderr, (notes_folder() / "budgets").exists()) == (True, False)

    reached = set()
    for line in trace.read_text().splitlines():
        for text in re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', line):
            address = ipaddress.ip_address(text)
            address = getattr(address, "ipv4_mapped", None) or address
            # Binding to "any address, any port" is how a library asks for a free port or tries out IPv6.
            if not (address.is_unspecified and "bind(" in line and "htons(0)" in line):
                reached.add(address)
    assert reached
    assert all(address.is_loopback for address in reached), reached


@pytest.mark.parametrize("moment", ["starting", "reading"])
def test_ctrl_c_leaves_no_process_and_spends_nothing(tmp_path, moment):
    mark = uuid.uuid4().hex
    folder = tmp_path / mark
    folder.mkdir()
    write_spec(folder / "spec.toml")
    command = [*PROGRAM, "run", "spec.toml", "-", "--from", "2024-01-01", "--to", "2024-01-02", "--state", "state"]
    command += ["--ray", "local"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes) as process:
        os.set_blocking(process.stdin.fileno(), False)
        wanted = b"gcs_server" if moment == "starting" else b"ShardActor"

        def reached():
            assert process.poll() is None, process.stderr.read()
            process.stdin.raw.write(b'{"user": 1, "time": "2024-01-01"}\n' * 100)
            process.stdin.raw.write(b" " * 2**16 + b"\n")
            return any(wanted in name for name in marked(mark))

        wait_for(reached, 180, moment)
        os.killpg(process.pid, signal.SIGINT)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(90) == 130
        assert b"Traceback" not in process.stderr.read()
    wait_for(lambda: not marked(mark), 20, "every process to end")
    assert not any(b"stream-dp:budget" in path.read_bytes() for path in folder.rglob("*.aof"))


def test_an_address_without_a_head_is_refused_before_ray_can_retry():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with (
            pytest.raises(ServiceError, match="no Ray head answers"),
            ray_session(f"127.0.0.1:{closed.getsockname()[1]}"),
        ):
            pass
    with pytest.raises(UsageError, match="HOST:PORT"), ray_session("auto"):
        pass
