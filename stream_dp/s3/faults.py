"""What an error of S3 means. pyarrow raises a bare `OSError` for every one, and names the kind only in its text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

_REFUSAL = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET|\w+ \(HTTP status 403\))"
)


def is_s3_fault(error: BaseException) -> bool:
    """Whether a request failed. That says nothing about the bytes of the object."""
    return "AWS Error " in str(error)


def is_refusal(error: BaseException) -> bool:
    """Whether the keys, their rights or the bucket's name are wrong, so that another try would fail too."""
    return bool(_REFUSAL.search(str(error)))


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Gives botocore's errors the form of pyarrow's."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise OSError(f"AWS Error UNKNOWN (HTTP status {status}): {error}") from None
    except BotoCoreError as error:
        raise OSError(f"AWS Error {type(error).__name__}: {error}") from None
