"""Clients for one bucket. The endpoint and keys come from the usual `AWS_*` variables and files.

The cloud's metadata address is asked for a role only if the user has set `AWS_EC2_METADATA_DISABLED=false`. Send
another process a location, never a client, so that the same holds there.
"""

from __future__ import annotations

import os
import ssl
from contextlib import closing
from functools import cache
from typing import Any

from stream_dp.s3.faults import as_os_errors

_CONNECT_SECONDS, _REQUEST_SECONDS = 5, 30


def arrow_filesystem(bucket: str) -> Any:
    """Raises `OSError` if the server cannot be reached."""
    import pyarrow.fs

    _keep_off_metadata_address()
    return pyarrow.fs.S3FileSystem(
        region=_region_of(bucket, configured_endpoint()),
        endpoint_override=configured_endpoint(),
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_REQUEST_SECONDS,
    )


def boto_client(bucket: str) -> Any:
    """Raises `OSError` if the server cannot be reached."""
    with as_os_errors():
        return _boto_client(configured_endpoint(), _region_of(bucket, configured_endpoint()))


def _keep_off_metadata_address() -> None:
    # Both of AWS's SDKs take this setting only from the environment.
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def configured_endpoint() -> str | None:
    given = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None
    return f"https://{given}" if given and "://" not in given else given


@cache
def _region_of(bucket: str, endpoint: str | None) -> str | None:
    """S3 names a bucket's region to anyone, even in a refusal. A server without regions gets the user's own."""
    from botocore import UNSIGNED
    from botocore.exceptions import ClientError

    usual = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or None
    with as_os_errors(), closing(_boto_client(endpoint, usual, signature_version=UNSIGNED)) as client:
        try:
            reply = client.head_bucket(Bucket=bucket)["ResponseMetadata"]
        except ClientError as refusal:
            reply = refusal.response["ResponseMetadata"]
            if reply["HTTPStatusCode"] >= 500:
                raise
    region: str | None = reply["HTTPHeaders"].get("x-amz-bucket-region") or usual
    return region


def _boto_client(endpoint: str | None, region: str | None, **settings: object) -> Any:
    """Like pyarrow, it trusts the system's certificates and goes through no proxy."""
    from botocore.config import Config
    from botocore.session import Session

    _keep_off_metadata_address()
    config = Config(
        connect_timeout=_CONNECT_SECONDS,
        read_timeout=_REQUEST_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 2},
        proxies={},
        **settings,
    )
    certificates = ssl.get_default_verify_paths().cafile
    try:
        return Session().create_client("s3", region, endpoint_url=endpoint, verify=certificates, config=config)
    except ValueError as error:
        raise OSError(f"AWS Error in the settings: {error}") from None
