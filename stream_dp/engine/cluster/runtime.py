"""Starts or joins Ray without letting it reach past this machine on its own.

Left to itself, Ray probes cloud metadata addresses, reports usage and finds its own address by way of a
public DNS server's. The product, its tests and its benchmarks all start Ray through this module.
"""

from __future__ import annotations

import ipaddress
import logging
import os
import secrets
import shutil
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from stream_dp.errors import ServiceError, UsageError

_NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Or a stray call after shutdown would start a new Ray with none of these settings.
    "RAY_ENABLE_AUTO_CONNECT": "0",
}
# Ray reads the token once in a process, so every start here must use the same one.
_TOKEN = secrets.token_hex(32)


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _stay_on_loopback() -> None:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Ray reads that variable on import, which the calling program may have done already.
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


@contextmanager
def confined(folder: Path) -> Iterator[None]:
    """The environment in which a local Ray node must be started. `folder` is private, with a short path."""
    # With this file in its home, Ray takes the cluster as described, and asks no metadata address.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(_NO_REPORTS, RAY_AUTH_MODE="token")
    os.environ.setdefault("RAY_AUTH_TOKEN", _TOKEN)
    moved_home = {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        # Shards reach S3 with the same credentials as this process.
        "AWS_CONFIG_FILE": os.environ.get("AWS_CONFIG_FILE") or str(Path.home() / ".aws/config"),
        "AWS_SHARED_CREDENTIALS_FILE": os.environ.get("AWS_SHARED_CREDENTIALS_FILE")
        or str(Path.home() / ".aws/credentials"),
    }
    with _environment(moved_home):
        _stay_on_loopback()
        yield


def is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def _signals_held() -> Iterator[None]:
    """Stopping Ray halfway through its start or shutdown would strand its processes.

    This also undoes Ray's own SIGTERM handler, which exits at once.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    before = {number: signal.signal(number, lambda n, _: held.append(n)) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if held:
            signal.raise_signal(held[0])


def _shut_down() -> None:
    with _signals_held():
        sys.modules["ray"].shutdown()


@contextmanager
def ray_session(address: str | None, shards: int = 2) -> Iterator[None]:
    """Ray for the length of a block: the caller's own if it is running, the one at `address`, or a local one."""
    with ExitStack() as stack:
        if not is_running():
            with _signals_held():
                if address is None:
                    _start_local(stack, shards)
                else:
                    _join(stack, address)
                # Ray imports its serialisers on first use, which can deadlock with another thread's imports.
                sys.modules["ray"].put(None)
                _keep_off_stdout()
        yield


def _keep_off_stdout() -> None:
    """Ray prints news of dead workers to stdout, whatever it is told, and stdout is for releases."""
    from ray._private import worker

    worker.print_to_stdstream = lambda data, ignore_prefix: logging.getLogger(__name__).debug("%s", data["lines"])


def _start_local(stack: ExitStack, shards: int) -> None:
    # Ray's sockets go below this folder, and a socket's path may have 107 bytes.
    parent = tempfile.gettempdir()
    folder = Path(tempfile.mkdtemp(prefix="sdp-", dir=parent if len(parent) <= 16 else "/tmp"))
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    with confined(folder):
        import ray

        stack.callback(_shut_down)
        try:
            ray.init(
                address="local",
                include_dashboard=False,
                num_cpus=shards,
                num_gpus=0,
                resources={"TPU": 0},
                _temp_dir=str(folder),
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        except Exception as error:
            raise ServiceError(f"Ray did not start: {error}. `--ray none` runs without it") from None


def _join(stack: ExitStack, address: str) -> None:
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.path:
            raise ValueError(address)
    except ValueError:
        raise UsageError(f"--ray {address!r} is not an address; write the head's HOST:PORT, local or none") from None
    try:
        # Ray itself would retry for minutes. The probe also tells us our own address, as the head sees it.
        with socket.create_connection((parts.hostname, parts.port), timeout=5) as probe:
            own = probe.getsockname()[0]
    except OSError as error:
        raise ServiceError(f"no Ray head answers at {address}: {error.strerror or error}") from None
    os.environ.update(_NO_REPORTS)
    if ipaddress.ip_address(own).is_loopback:
        _stay_on_loopback()
    import ray

    stack.callback(_shut_down)
    try:
        ray.init(address=address, _node_ip_address=own, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise ServiceError(
            f"cannot join Ray at {address}: {str(error)[:300]}. This machine must run a node of that cluster, "
            "with the same RAY_AUTH_MODE and RAY_AUTH_TOKEN"
        ) from None
