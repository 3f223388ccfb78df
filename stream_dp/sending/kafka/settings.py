"""A Kafka client's settings, in librdkafka's names."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from stream_dp.errors import UsageError

log = logging.getLogger(__name__)

_DEFAULTS = {"client.id": "stream-dp", "auto.offset.reset": "earliest", "log_level": "4"}
# Counting each event once depends on these.
_FIXED = {"enable.auto.commit": "false", "enable.partition.eof": "true"}
_SECRET = re.compile(r"password|secret|passphrase|key\.pem|jaas|oauthbearer\.config")


def given_settings(file: Path | None, options: Sequence[str]) -> dict[str, str]:
    """`options` are `name=value`, as the lines of `file` are, and go before them."""
    given = {} if file is None else _read(file)
    for option in options:
        name, value = _setting(option, "--kafka-option")
        if _SECRET.search(name):
            log.warning("other users can see %s on the command line; put it in a file, for --kafka-config", name)
        given[name] = value
    return given


def consumer_settings(
    brokers: str, stream: str, group: str | None, file: Path | None, options: Sequence[str]
) -> dict[str, str]:
    given = given_settings(file, options)
    for name, value in _FIXED.items():
        if given.get(name, value).lower() != value:
            raise UsageError(f"the Kafka setting {name} must be {value}, or events could be lost: remove it")
    group = group or given.get("group.id") or f"stream-dp.{stream}"
    return _DEFAULTS | given | _FIXED | {"bootstrap.servers": brokers, "group.id": group}


def starts_at_earliest(settings: Mapping[str, str]) -> bool:
    """Where the group has no offset. librdkafka has three names for it."""
    return settings["auto.offset.reset"].lower() in ("earliest", "smallest", "beginning")


def without_secrets(message: str, settings: Mapping[str, str]) -> str:
    for name, value in settings.items():
        if value and _SECRET.search(name):
            message = message.replace(value, "***")
    return message


def _read(file: Path) -> dict[str, str]:
    try:
        lines = [line.strip() for line in file.read_text("utf-8-sig").split("\n")]
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{file}: cannot be read: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line and not line.startswith(("#", "!")))
    return dict(_setting(line, f"{file}: line {number}") for number, line in numbered)


def _setting(text: str, place: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not re.fullmatch(r"[a-z0-9._]+", name):
        raise UsageError(f"{place}: write a setting as name=value, such as security.protocol=SASL_SSL")
    return name, value
