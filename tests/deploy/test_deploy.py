import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from stream_dp import plan
from stream_dp.store.redis.connection import Server
from tests.support.nodes import descendants
from tests.support.processes import ServeProcess, free_port, stream_dp, wait_for

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
MANIFESTS = [
    each for path in sorted((DEPLOY / "kubernetes").rglob("*.yaml")) for each in yaml.safe_load_all(path.read_text())
]


def compose(tool, **variables):
    command = [tool("docker-compose"), "--profile", "*", "config", "--format", "json"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, check=True)
    return json.loads(done.stdout)["services"]


@pytest.fixture
def services(tool):
    return compose(tool, STREAM_DP_SHARDS="20")


def spec_of(kind, name):
    [found] = [each for each in MANIFESTS if (each["kind"], each["metadata"]["name"]) == (kind, name)]
    return found["spec"]


def option(words, name):
    return words[words.index(name) + 1]


@pytest.mark.parametrize("spec", ["my.toml", "./my.toml", str(ROOT / "my.toml")])
def test_compose_mounts_the_spec_however_its_path_is_written(tool, spec):
    mounts = {each["target"]: each for each in compose(tool, STREAM_DP_SPEC=spec)["stream-dp"]["volumes"]}
    assert mounts["/etc/stream-dp/spec.toml"].items() >= {"type": "bind", "source": str(ROOT / "my.toml")}.items()


def test_in_compose_all_that_write_files_share_one_storage(services):
    [storage] = {option(services[name]["command"], "--storage") for name in ("register", "stream-dp")}
    for name in ("register", "stream-dp", "ray-worker"):
        assert [each["source"] for each in services[name]["volumes"] if each["target"] == storage] == ["storage"]


def test_in_kubernetes_the_stream_is_registered_as_it_is_served_and_all_share_one_storage():
    by_kind = {each["kind"]: each for each in MANIFESTS}
    job = by_kind["Job"]["spec"]["template"]["spec"]
    service, ingest = (spec_of("Deployment", name)["template"]["spec"] for name in ("stream-dp", "stream-dp-ingest"))
    worker = by_kind["RayCluster"]["spec"]["workerGroupSpecs"][0]["template"]["spec"]
    served, *others = (pod["containers"][0]["args"] for pod in (service, job, ingest))
    assert all(option(other, name) == option(served, name) for other in others for name in ("--shards", "--storage"))
    [prepare] = job["initContainers"]
    assert f"chown {job['securityContext']['runAsUser']}:" in prepare["command"][-1]
    assert [each["mountPath"] for each in prepare["volumeMounts"]] == [option(served, "--storage")]
    for pod in (job, service, ingest, worker):
        mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
        [volume] = [each for each in pod["volumes"] if each["name"] == mounts[option(served, "--storage")]]
        assert volume["persistentVolumeClaim"]["claimName"] == by_kind["PersistentVolumeClaim"]["metadata"]["name"]


def test_in_kubernetes_an_upgrade_replaces_every_pod_at_once():
    assert spec_of("RayCluster", "stream-dp-ray")["upgradeStrategy"] == {"type": "Recreate"}
    assert {each["spec"]["strategy"]["type"] for each in MANIFESTS if each["kind"] == "Deployment"} == {"Recreate"}


def test_the_pods_behind_the_kubernetes_service_take_events_with_no_ray(redis, tmp_path):
    selector = spec_of("Service", "stream-dp")["selector"].items()
    pods = [each["spec"]["template"] for each in MANIFESTS if each["kind"] == "Deployment"]
    [container] = [pod["spec"]["containers"][0] for pod in pods if selector <= pod["metadata"]["labels"].items()]
    [register] = spec_of("Job", "stream-dp-register")["template"]["spec"]["containers"]
    subprocess.run(["sh", DEPLOY / "make-secrets.sh", tmp_path], check=True)

    def here(text):
        text = text.replace("/run/secrets/stream-dp", str(tmp_path)).replace("/var/lib", str(tmp_path))
        return text.replace("/etc/stream-dp/spec", f"{DEPLOY}/telemetry").replace("0.0.0.0", "127.0.0.1")

    def token(role):
        return {"Authorization": f"Bearer {(tmp_path / f'{role}_tokens').read_text()}"}

    assert not any("RAY" in each["name"] for each in container["env"])
    environment = {each["name"]: here(each["value"]) for each in container["env"] if "TOKENS" in each["name"]}
    assert stream_dp(*map(here, register["args"]), "--redis", redis.url).returncode == 0
    arguments = [*map(here, container["args"][1:]), "--redis", redis.url]
    with (
        ServeProcess(tmp_path / "serve.log", *arguments, env=environment) as pod,
        httpx.Client(base_url=pod.url) as web,
    ):
        assert web.get(container["readinessProbe"]["httpGet"]["path"]).status_code == 200
        event = {"user": "ann"}
        assert web.post("/v1/streams/telemetry/events", json=event, headers=token("ingest")).json()["accepted"] == 1
        assert [web.get("/v1/pipeline", headers=token(role)).status_code for role in ("read", "admin")] == [403, 200]
        assert not any("raylet" in line for line in descendants(pod.process.pid).values())


def test_each_compose_command_builds_the_image_once_and_never_pulls_it(services):
    ours = {name: each for name, each in services.items() if each["image"] == services["stream-dp"]["image"]}
    assert {name: each.get("profiles") for name, each in ours.items() if "build" in each} == {
        "stream-dp": None,
        "register": ["setup"],
    }
    assert not ours.keys() & services["register"]["depends_on"].keys()
    assert {each["pull_policy"] for each in ours.values()} == {"never"}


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

            def here(text):
                text = text.replace("/run/secrets", str(tmp_path)).replace("/var/lib", str(tmp_path))
                return text.replace("//redis:6379", f"//127.0.0.1:{port}").replace("/etc/stream-dp/spec", "telemetry")

            def environment(service):
                own = {name: here(value) for name, value in services[service]["environment"].items()}
                return os.environ | own | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

            arguments = map(here, services["register"]["command"])
            subprocess.run(["sh", "node.sh", *arguments], cwd=DEPLOY, env=environment("register"), check=True)
            stream = Server(f"redis://:{password}@127.0.0.1:{port}").fields("stream-dp:stream:telemetry")
            assert stream["partitions"] == "40"
            # `docker compose exec` gives a command the service's environment, but not its entry point.
            assert "telemetry" in stream_dp("budget", "--json", env=environment("stream-dp")).stdout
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
    room = shutil.disk_usage("/dev/shm").total if Path("/dev/shm").exists() else 0
    sizes = [int(word.partition("=")[2]) for word in start.split() if word.startswith("--object-store-memory=")]
    assert (len(sizes) == 1 and sizes[0] < room) or room < 2**27
    assert rest == (["stream-dp serve"] if role == "serve" else [])


def test_the_sample_spec_pays_for_all_its_windows():
    assert plan(DEPLOY / "telemetry.toml").metrics["page_loads"].windows == 24 * 12
