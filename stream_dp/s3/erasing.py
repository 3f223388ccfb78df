"""Deletes an object for good. In a bucket with versioning, a plain delete only hides it behind a marker."""

from __future__ import annotations

from typing import Any

from stream_dp.s3.faults import as_os_errors


def erase(client: Any, bucket: str, key: str) -> None:
    """Newest version first, so that what a crash leaves is still listed. Raises only `OSError`.

    Without versioning it makes a plain delete, and needs no right to versions.
    """
    place = {"Bucket": bucket, "Key": key}
    with as_os_errors():
        while (newest := _newest(client, place)) is not None:
            if version := newest.get("VersionId"):
                client.delete_object(**place, VersionId=version)
                continue
            reply = client.delete_object(**place)
            if reply.get("DeleteMarker"):
                # The object is from before versioning was turned on, and such a version is named null.
                for version in ("null", reply.get("VersionId", "null")):
                    client.delete_object(**place, VersionId=version)
            return


def _newest(client: Any, place: dict[str, str]) -> dict[str, Any] | None:
    try:
        return dict(client.head_object(**place))
    except client.exceptions.ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
            return None
        raise
