"""OTLP requests, written in the protocol's JSON, and turned into protobuf by Google's library."""

import base64
import json
import re

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

JSON, PROTOBUF = "application/json", "application/x-protobuf"


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(any_value, value))}}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    name = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}[type(value)]
    return {name: str(value) if name == "intValue" else value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def record(attributes, **fields):
    return {"attributes": pairs(attributes), **fields}


def request(records, resource=None, scope=None):
    logs = {"scope": {"name": "shop", "attributes": pairs(scope or {})}, "logRecords": records}
    return {"resourceLogs": [{"resource": {"attributes": pairs(resource or {})}, "scopeLogs": [logs]}]}


def encoded(export, kind):
    text = json.dumps(export)
    if kind == JSON:
        return text.encode()
    # Protobuf's own JSON has base64 where OTLP's has hex.
    text = re.sub(r'(?<="traceId": ")\w+', lambda found: base64.b64encode(bytes.fromhex(found[0])).decode(), text)
    return json_format.Parse(text, ExportLogsServiceRequest()).SerializeToString()
