"""An object that lives elsewhere, in a Ray actor or in a thread of this process, behind calls that mypy checks."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from stream_dp.engine.cluster import same_code
from stream_dp.engine.cluster.runtime import is_running, ray_session
from stream_dp.errors import ServiceError, StreamDPError, UsageError

# The values of `--ray` that keep shards in this process, and that start a Ray on this machine.
NO_RAY, LOCAL_RAY = "none", "local"
MAX_SHARDS = 1024

# Seconds: before a slow call's actor is pinged, before an unanswered ping means it is lost, and for it to start.
_PATIENCE = 3.0
_SILENCE = 10.0
_START = 120.0
# Seconds of processor time, under which a call is not worth a thread, unless it waits five times as long.
_QUICK = 0.001

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class ShardLostError(ServiceError):
    """A shard's process died, or stopped answering."""


class Actor(Protocol[T_co]):
    def call(self, method: Callable[Concatenate[T_co, P], R], *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Calls run one at a time. Read the answer with `result`."""

    def responds(self) -> bool:
        """Whether the process answers at all, however busy it is."""

    def stop(self) -> None: ...


@dataclass(frozen=True)
class Parcel(Generic[T]):
    """Part of a result whose `content` may only be passed to another call. With Ray it bypasses the caller."""

    content: T


class _Host:
    """Builds the object on first use, so that a fault in that comes back from a call. Our errors travel as values."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build
        self._guest: Any = None
        self._building = threading.Lock()

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            with self._building:
                if self._guest is None:
                    self._guest = self._build()
            return getattr(self._guest, method)(*args, **kwargs)
        except StreamDPError as error:
            return error.with_traceback(None)

    def stop(self) -> None:
        if self._guest is not None:
            self._guest.stop()


class _ThreadActor:
    def __init__(self, build: Callable[[], Any], threads: int = 1) -> None:
        self._host = _Host(build)
        self._thread = ThreadPoolExecutor(threads, "shard")

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        return self._thread.submit(self._host.call, method.__name__, *args, **kwargs)

    def responds(self) -> bool:
        return True

    def stop(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._host.stop()


class _OwnThreadActor(_ThreadActor):
    """For one caller. Handing a call to the thread and back takes longer than bounding a small window does.

    So a call runs in the caller's thread, if the actor is idle and its last such call for that metric was quick.
    """

    def __init__(self, build: Callable[[], Any]) -> None:
        super().__init__(build)
        self._latest: Future[Any] | None = None
        self._was_quick: dict[tuple[str, str], bool] = {}

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        kind = (method.__name__, args[0]) if args and isinstance(args[0], str) else None

        def timed() -> Any:
            began, began_at = time.thread_time(), time.monotonic()
            answer = self._host.call(method.__name__, *args, **kwargs)
            if kind:
                self._was_quick[kind] = time.thread_time() - began < _QUICK and time.monotonic() - began_at < 5 * _QUICK
            return answer

        if not (kind and self._was_quick.get(kind) and self._latest and self._latest.done()):
            self._latest = self._thread.submit(timed)
            return self._latest
        here: Future[Any] = Future()
        try:
            here.set_result(timed())
        except Exception as error:
            here.set_exception(error)
        return here


class ShardActor(_Host):
    """The class that Ray runs, and names its processes after."""

    def __init__(self, build: Callable[[], Any]) -> None:
        # The process is ours, and is about to import many objects that live for good.
        gc.set_threshold(50_000)
        super().__init__(build)

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        import ray

        result = super().call(method, *args, **kwargs)
        if not isinstance(result, tuple):
            return result
        return tuple(Parcel(ray.put(item.content)) if isinstance(item, Parcel) else item for item in result)

    def ping(self) -> None:
        pass


def _own_node_is_lost() -> bool:
    """Ray then starts no actor for this process ever again, and does not say so."""
    import ray

    own = ray.get_runtime_context().get_node_id()
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return any(node["NodeID"] == own and not node["Alive"] for node in nodes)


@cache
def _own_code() -> str:
    """Read once, as the first session opens: an upgrade may replace the files while this process runs."""
    return same_code.installed_code()


def _only_on_same_code(build: Callable[[], Any]) -> Callable[[], Any]:
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(same_code)
    return partial(same_code.build_if_same, _own_code(), cloudpickle.dumps(build))


class _RayActor:
    def __init__(self, build: Callable[[], Any], threads: int = 1) -> None:
        import ray

        if not is_running():
            raise ServiceError("Ray has stopped")
        if _own_node_is_lost():
            raise ServiceError("the Ray node that this process belongs to has died; start the process again")
        # A sliver of a CPU keeps shards off a head that offers none, and never makes them wait for one.
        options: dict[str, Any] = {
            "num_cpus": 0.01,
            "scheduling_strategy": "SPREAD",
            "concurrency_groups": {"health": 1},
            "max_concurrency": threads,
        }
        self._handle: Any = ray.remote(**options)(ShardActor).remote(_only_on_same_code(build))
        self._started = self._ping()

    def _ping(self) -> Future[Any]:
        answer: Future[Any] = self._handle.ping.options(concurrency_group="health").remote().future()
        return answer

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        answer: Future[Any] = self._handle.call.remote(method.__name__, *args, **kwargs).future()
        return answer

    def responds(self) -> bool:
        deadline = time.monotonic() + _START
        while not wait([self._started], _PATIENCE).done:
            if time.monotonic() > deadline or _own_node_is_lost():
                return False
        return bool(wait([self._ping()], _SILENCE).done)

    def stop(self) -> None:
        import ray

        if is_running():
            with contextlib.suppress(Exception):
                ray.kill(self._handle)


@dataclass(frozen=True)
class Cluster:
    """Where shards run, and how many. `ray` is a head's address, `NO_RAY`, or `LOCAL_RAY`, which is the default."""

    ray: str | None = None
    shards: int | None = None

    def __post_init__(self) -> None:
        if self.shards is not None and not 1 <= self.shards <= MAX_SHARDS:
            raise UsageError(f"--shards must be from 1 to {MAX_SHARDS}, not {self.shards}")

    @property
    def size(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return self.shards or min(cores, 8)

    @property
    def is_remote(self) -> bool:
        return self.ray not in (None, LOCAL_RAY, NO_RAY)

    @property
    def is_local(self) -> bool:
        """Whether shards surely see this machine's files. A Ray that the caller started may be anywhere."""
        return self.ray == NO_RAY or not (self.is_remote or is_running())

    def shards_a_machine(self) -> int:
        """Within the session. Shards are spread evenly over the nodes that offer a CPU."""
        if self.is_local or not is_running():
            return self.size
        import ray

        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        machines = {node["NodeManagerAddress"] for node in nodes if node["Alive"] and node["Resources"].get("CPU")}
        return math.ceil(self.size / max(len(machines), 1))

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        if self.ray == NO_RAY:
            yield
            return
        _own_code()
        with ray_session(self.ray if self.is_remote else None, self.size):
            yield

    def start(self, kind: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Actor[T]:
        """An instance of a class that has a `stop` method."""
        build = partial(kind, *args, **kwargs)
        return _OwnThreadActor(build) if self.ray == NO_RAY else _RayActor(build)

    def start_shared(self, kind: Callable[[], T], threads: int) -> Actor[T]:
        """The same for several callers: so many calls run at once, and in no set order."""
        return _ThreadActor(kind, threads) if self.ray == NO_RAY else _RayActor(kind, threads)


def first_done(calls: dict[Future[Any], Actor[Any]]) -> Future[Any]:
    """Wait for any of these calls, for as long as their actors are alive."""
    while True:
        if done := wait(calls, _PATIENCE, FIRST_COMPLETED).done:
            return next(call for call in calls if call in done)
        for call, actor in calls.items():
            if not actor.responds():
                lost: Future[Any] = Future()
                lost.set_exception(TimeoutError())
                calls[lost] = calls.pop(call)
                return lost


def result(actor: Actor[Any], call: Future[R]) -> R:
    """What a call returned. An error of ours is raised as it is, and any other means the shard is lost."""
    try:
        value: R = first_done({call: actor}).result()
    except Exception as error:
        # Only the kind: the text of an unforeseen error could quote an event.
        raise ShardLostError(f"a shard was lost ({type(error).__name__})") from error
    if isinstance(value, StreamDPError):
        raise value
    return value
