"""Every error that stream-dp raises on purpose."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class StreamDPError(Exception):
    """The base of all errors. The message says what is wrong, where, and what to do."""

    exit_code = 1


class SpecError(StreamDPError):
    """The spec is invalid, or does not fit its budget."""

    exit_code = 2


class DefinitionChangedError(SpecError):
    """The spec differs from what the ledger pinned when it was first registered."""


class UsageError(StreamDPError):
    """An argument is invalid."""

    exit_code = 2


class RollupError(UsageError):
    """The releases do not add up to anything meaningful."""


class ComparisonError(UsageError):
    """The release's keys cannot be compared, or not with this control."""


class InputError(StreamDPError):
    """Events cannot be read. Nothing was spent."""

    exit_code = 2


class InputTooLargeError(InputError):
    """The input is past a stated limit."""


class UnsupportedFormatError(InputError):
    """The input is in a format or encoding that is not read."""


class KeyReusedError(InputError):
    """An idempotency key came again with another body."""


class FieldsChangedError(InputError):
    """A body was made for other fields than the stream now reads."""


class ServiceError(StreamDPError):
    """Redis, Ray or the HTTP service failed."""


class UnavailableError(ServiceError):
    """A fault that should pass: try again after `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BacklogError(UnavailableError):
    """The service holds as much as it may, and takes more once it has caught up."""


class AccessError(ServiceError):
    """The service refused the token."""


class LedgerError(ServiceError):
    """The ledger cannot be trusted: it is wiped, rolled back, not durable or of an unknown format."""


class LeaseError(ServiceError):
    """Another process holds the stream's lease."""


class ShardsRecoveringError(UnavailableError):
    """A shard is being replaced, so ask again. Unlike Redis being away, this does not stop senders."""


class MetricFaultError(ServiceError):
    """Working out one metric's release failed in a way that nobody foresaw. The arguments are the metric and kind."""

    @property
    def metric(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return f"a release of {self.metric} failed ({self.args[1]}), which is a fault in stream-dp; please report it"


@contextmanager
def blamed_on(metric: str) -> Iterator[None]:
    """A lack of memory or disk is no fault of one metric, and the operator can mend it."""
    try:
        yield
    except (StreamDPError, MemoryError, OSError):
        raise
    except Exception as error:
        # Only the kind: the text of an unforeseen error could quote an event.
        raise MetricFaultError(metric.partition("@")[0], type(error).__name__) from error
