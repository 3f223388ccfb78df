import json
import os
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from stream_dp import plan
from stream_dp.store.redis.connection import Server
from tests.support.processes import free_port, stream_dp, wait_for

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
MANIFESTS = [
    each for path in sorted((DEPLOY / "kubernetes").rglob("*.yaml")) for each in yaml.safe_load_all(path.read_text())
]


@pytest.fixture
def services(tool):
    command = [tool("docker-compose"), "--profile", "*", "config", "--format", "json"]
    return json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)["services"]


def test_the_compose_file_is_valid_and_publishes_only_the_service(services):
    always = {name: each for name, each in services.items() if "profiles" not in each}
    assert set(always) == {"redis", "ray-head", "ray-worker", "stream-dp"}
    assert [name for name, each in always.items() if "ports" in each] == ["stream-dp"]
    assert all("healthcheck" in each for each in always.values())
    assert not any("--new-budget" in each["command"] for each in always.values())
    for name in ("ray-head", "ray-worker", "stream-dp"):
        assert {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}.items() <= always[name]["environment"].items()


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda each: f"{each['kind']}/{each['metadata']['name']}")
def test_each_manifest_fits_the_kubernetes_schema(manifest):
    """The validator has no schema for a RayCluster, so its pod templates are checked as such."""
    resources = [manifest]
    if manifest["kind"] == "RayCluster":
        groups = [manifest["spec"]["headGroupSpec"], *manifest["spec"]["workerGroupSpecs"]]
        resources = [{"apiVersion": "v1", "kind": "PodTemplate", "template": group["template"]} for group in groups]
    for resource in resources:
        assert kubernetes_validate.validate(resource, "1.33", strict=True)


def test_the_redis_command_gives_a_durable_server_with_a_password_and_a_budget_can_be_registered(services, tmp_path):
    subprocess.run(["sh", DEPLOY / "make-secrets.sh", tmp_path], check=True)
    port, password = free_port(), (tmp_path / "redis_password").read_text()
    (tmp_path / "redis.conf").write_text((DEPLOY / "redis.conf").read_text() + f"bind 127.0.0.1\nport {port}\n")
    script = services["redis"]["command"][2].replace("$$", "$").replace("/etc/redis", ".").replace("/run/secrets", ".")
    with subprocess.Popen(["sh", "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            wait_for(lambda: "Ready to accept" in server.stdout.readline() or server.poll() is not None)
            assert "refused the password" in stream_dp("budget", "--redis", f"redis://127.0.0.1:{port}").stderr
            environment = os.environ | {
                "REDIS_PASSWORD_FILE": str(tmp_path / "redis_password"),
                "REDIS_ADDRESS": f"127.0.0.1:{port}",
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            }
            arguments = [word.replace("/etc/stream-dp/spec", "telemetry") for word in services["register"]["command"]]
            subprocess.run(["sh", "node.sh", *arguments], cwd=DEPLOY, env=environment, check=True)
            assert "budget:telemetry" in Server(f"redis://:{password}@127.0.0.1:{port}").fields("stream-dp:ledger")
        finally:
            server.kill()


@pytest.mark.parametrize("role", ["head", "worker", "serve"])
def test_every_ray_node_is_given_its_address_and_reports_no_usage(tmp_path, role):
    for name in ("ray", "stream-dp"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\n')
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", DEPLOY / "node.sh", role], env={"PATH": path, "STREAM_DP_RAY": "127.0.0.1:1"}, check=True)
    start, *rest = (tmp_path / "calls").read_text().splitlines()
    assert {"--node-ip-address=127.0.0.1", "--disable-usage-stats"} <= set(start.split())
    assert rest == (["stream-dp serve"] if role == "serve" else [])


def test_the_sample_spec_pays_for_all_its_windows():
    assert plan(DEPLOY / "telemetry.toml").metrics["page_loads"].windows == 24 * 12
