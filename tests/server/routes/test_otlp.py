import os
import subprocess
import sys
import time
import zlib

import pytest
from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from stream_dp.engine.limits import Limits
from stream_dp.errors import BacklogError, UnavailableError
from stream_dp.store.log.log import Log
from tests.support.otlp import JSON, PROTOBUF, encoded, record, request
from tests.support.served import live_spec, served

SECOND = 10**9
APPLICATION = """
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

provider = LoggerProvider()
provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
logger = provider.get_logger("shop")
for user in range(5):
    logger.emit(event_name="tap", attributes={"user.id": user} | ({"region": "us"} if user < 2 else {}))
logger.emit(event_name="swipe", attributes={"user.id": "left out"})
provider.force_flush(120_000)
provider.shutdown()
"""


def post(service, export, kind, stream="s", **headers):
    body = export if isinstance(export, bytes) else encoded(export, kind)
    route = f"/v1/streams/{stream}/otlp/v1/logs"
    return service.http.post(route, content=body, headers={"Content-Type": kind} | headers)


def parsed(reply, message):
    assert reply.headers["content-type"] == reply.request.headers["content-type"]
    if reply.headers["content-type"] == JSON:
        return json_format.Parse(reply.text, message())
    return message.FromString(reply.content)


def run_application(service, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "OTEL_RESOURCE_ATTRIBUTES": "region=eu"}
    variables |= {"ENDPOINT": f"{service.url}/v1/streams/s/otlp", "TIMEOUT": "60"}
    environment |= {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    command = [sys.executable, "-c", APPLICATION]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200, check=True).stderr


def taps():
    return live_spec("1s", {"user": "user.id"}, where={"event.name": ["tap"]})


def test_the_sdk_exports_with_gzip_and_a_token(ledger):
    tokens = {"STREAM_DP_INGEST_TOKENS": "sesame", "STREAM_DP_READ_TOKENS": "read"}
    with served(ledger, taps(), tokens=tokens) as service:
        service.http.headers["Authorization"] = "Bearer read"
        assert "401" in run_application(service)
        run_application(service, HEADERS="Authorization=Bearer%20sesame", COMPRESSION="gzip")
        assert service.total() == [3, 2]


def test_an_export_that_the_service_could_not_take_is_retried_by_the_sdk(ledger, monkeypatch):
    accept, tries = Log.append, []

    def fail_the_first(self, *work):
        tries.append(work)
        if len(tries) == 1:
            raise UnavailableError("Redis is away")
        return accept(self, *work)

    monkeypatch.setattr(Log, "append", fail_the_first)
    with served(ledger, live_spec("1s", {"user": "user.id"}, max_events=5)) as service:
        run_application(service)
        assert len(tries) > 1
        assert service.total() == [4, 2]


def test_equal_bodies_count_again_whatever_their_records_hold(ledger):
    now = int(time.time()) * SECOND
    coarse = request([record({"user": "ann", "region": "eu"}, timeUnixNano=now + ms * 10**6) for ms in (1, 2)])
    single = request([record({"user": "bob", "region": "eu"}, timeUnixNano=now + 1)])
    fine = request([record({"user": "cy", "region": "us"}, timeUnixNano=now + ns) for ns in (1, 2)])
    with served(ledger, live_spec("1s", max_events=10)) as service:
        for export in (coarse, single, fine) * 2:
            assert post(service, export, PROTOBUF).status_code == 200
        assert service.total() == [6, 4]


def test_records_that_are_not_accepted_are_a_partial_success(ledger):
    spec = live_spec("10s", {"time": "timestamp", "max_ahead": "1h"}, value="ms")
    with served(ledger, spec) as service:
        soon = time.time_ns() + 600 * SECOND
        good = record({"user": "ann", "region": "eu", "ms": 1}, timeUnixNano=soon)
        late = record({"user": "ann", "region": "eu", "ms": 1}, timeUnixNano=time.time_ns() - 45 * SECOND)
        bad = record({"user": "ann", "ms": "slow"}, timeUnixNano=soon)
        for kind in (JSON, PROTOBUF):
            for whole in (request([good]), {}):
                reply = post(service, whole, kind)
                assert reply.status_code == 200
                assert not parsed(reply, ExportLogsServiceResponse).HasField("partial_success")
            reply = post(service, request([good, late, bad, {}]), kind)
            partial = parsed(reply, ExportLogsServiceResponse).partial_success
            assert (reply.status_code, partial.rejected_log_records) == (200, 3)
            assert all(part in partial.error_message for part in ("1 late", "1 skipped", "record 3: ms:"))
        warned = parsed(post(service, {"resource_logs": []}, JSON), ExportLogsServiceResponse).partial_success
        assert (warned.rejected_log_records, "lowerCamelCase" in warned.error_message) == (0, True)


@pytest.mark.parametrize("kind", [JSON, PROTOBUF])
def test_errors_are_status_messages_in_the_encoding_of_the_request(ledger, kind, monkeypatch):
    def busy(*_):
        raise BacklogError("the log is full", 7)

    tokens = {"STREAM_DP_INGEST_TOKENS": "ingest", "STREAM_DP_READ_TOKENS": "read"}
    with served(ledger, live_spec(), tokens=tokens, limits=Limits(body_bytes=1000)) as service:
        replies = [(401, "token", post(service, {}, kind))]
        replies += [(403, "ingest role", post(service, {}, kind, Authorization="Bearer read"))]
        service.http.headers["Authorization"] = "Bearer ingest"
        replies += [
            (400, "ExportLogsServiceRequest", post(service, b"\x0a\x7fnonsense", kind)),
            (400, "damaged", post(service, b"\x1f\x8bnonsense", kind, **{"Content-Encoding": "gzip"})),
            (404, "no stream", post(service, {}, kind, "typo")),
            (413, "limit", post(service, b" " * 1001, kind)),
            (415, "gzip", post(service, {}, kind, **{"Content-Encoding": "br"})),
        ]
        assert post(service, b"", "text/csv").status_code == 415
        monkeypatch.setattr(Log, "append", busy)
        replies += [(429, "full", post(service, {}, kind))]
    for status, words, reply in replies:
        assert (reply.status_code, words in parsed(reply, Status).message) == (status, True)
    assert replies[-1][2].headers["Retry-After"] == "7"


def test_retry_after_lets_an_exporter_use_its_ten_seconds(ledger, monkeypatch):
    def away(*_):
        raise UnavailableError("Redis is away")

    monkeypatch.setattr(Log, "append", away)
    with served(ledger, live_spec()) as service:
        delay = int(post(service, {}, PROTOBUF).headers["Retry-After"])
    # The Python exporter waits at most five times, and not past its timeout.
    assert max(waits * delay for waits in range(6) if waits * delay < 10) == 9


def test_the_collectors_zlib_is_read_and_wrong_addresses_say_what_to_set(ledger):
    body = zlib.compress(encoded(request([record({"user": "ann", "region": "eu"})]), PROTOBUF))
    with served(ledger, live_spec("1s")) as service:
        assert post(service, body, PROTOBUF, **{"Content-Encoding": "zlib"}).status_code == 200
        for path, words in {
            "/v1/logs": "/v1/streams/STREAM/otlp",
            "/v1/streams/s/otlp": "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
            "/v1/traces": "not traces",
            "/v1/streams/s/otlp/v1/traces": "not traces",
            "/v1/streams/s/otlp/v1/metrics": "OTEL_METRICS_EXPORTER",
        }.items():
            reply = service.http.post(path, headers={"Content-Type": PROTOBUF})
            assert (reply.status_code, words in parsed(reply, Status).message) == (404, True)
        assert service.total() == [1, 0]
