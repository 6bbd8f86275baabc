"""`tenantry watch` and `tenantry status`."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest

from tests.e2e.test_usage_profiles import PROFILE_LABEL, build_profile, get_pod_quota
from tests.support.charts import write_chart
from tests.support.drivers import ROOT
from tests.support.objects import (
    build_claim,
    build_config_map,
    build_deployment,
    build_object,
    build_quota,
    build_tenant_namespace,
    wait_until,
)

FREEZE_POLICY_SOURCE = """
from pulumi_policy import EnforcementLevel, PolicyPack, ResourceValidationPolicy

def reject_changes(resource, report):
    if resource.resource_type.endswith(":Scheduler") and resource.props["payload"]:
        report("there is a change freeze")

policy = ResourceValidationPolicy("freeze", "No changes", reject_changes)
PolicyPack("freeze", [policy], EnforcementLevel.MANDATORY)
"""


class Watcher:
    def __init__(self, log_path):
        self.log_path = log_path

    def list_events(self, name):
        lines = self.log_path.read_text().splitlines(keepends=True)
        return [
            event for line in lines if line.endswith("\n") and (event := json.loads(line))["event"] == name
        ]

    def get(self, path):
        (listening_event,) = self.list_events("listening")
        connection = HTTPConnection(listening_event["host"], listening_event["port"], timeout=10)
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()

    def wait_until_idle(self):
        """Wait until no update has run for 2 seconds, then return the number of completed updates."""
        while True:
            update_count = len(self.list_events("updated"))
            time.sleep(2)
            if update_count == len(self.list_events("updating")):
                return update_count


@contextmanager
def run_watcher(project, *arguments):
    with (log_path := project.directory / "watch.log").open("w") as log:
        command = ["tenantry", "watch", "--listen=127.0.0.1:0", *arguments]
        process = subprocess.Popen(command, cwd=project.directory, env=project.env, stdout=log, stderr=log)
    try:
        watcher = Watcher(log_path)
        wait_until(lambda: watcher.list_events("well"))
        yield watcher
    finally:
        process.terminate()
        exit_code = process.wait(60)
        print(log_path.read_text())
    assert exit_code == 0
    assert watcher.list_events("stopped")


def read_status(project):
    result = subprocess.run(
        ["tenantry", "status", "--json"], cwd=project.directory, env=project.env, capture_output=True
    )
    assert not result.stderr
    components = json.loads(result.stdout)["components"]
    return result.returncode, {entry["component"]: (entry["health"], entry["drift"]) for entry in components}


def configure_stack(project, name, value="deployed", pod_limit=20, **sections):
    objects = [build_config_map(name, "default", key=value), build_deployment(name, "default", replicas=1)]
    manifests = {"m": {"clusters": ["hub"], "files": [project.write_manifest("m.yaml", *objects)]}}
    project.configure_stack(
        manifests=manifests,
        usageProfiles={"p": build_profile(name, {"compute": build_quota(pod_limit)})},
        **sections,
    )


def test_watch_reconciles_the_deployed_inputs_and_never_applies_a_local_edit(project, proxy, hub, name):
    hub.create(build_tenant_namespace(f"{name}-old", name))
    configure_stack(project, name)
    (module_path := project.directory / "team/naming/__init__.py").parent.mkdir(parents=True)
    module_path.write_text("")
    project.write_program(f"import team.naming\n{(ROOT / '__main__.py').read_text()}")
    project.up()
    assert read_status(project) == (0, {"manifests": ("healthy", 0), "usage-profiles": ("healthy", 0)})
    configure_stack(project, name, "edited", 99)
    proxy.requests.clear()

    with run_watcher(project) as watcher:
        hub("delete", "pods", "-l", f"app={name}")
        hub("annotate", "configmap", name, "theirs=fine")
        hub("annotate", "namespace", f"{name}-old", "theirs=fine")
        assert watcher.wait_until_idle() == 0
        watched_resources = [
            url.split("?")[0].split("/")[-1] for _, url in proxy.requests if "watch=true" in url
        ]
        assert sorted(watched_resources) == ["configmaps", "deployments", "namespaces", "resourcequotas"]

        hub.patch_object("resourcequota", "compute", {"spec": {"hard": {"pods": "777"}}}, f"{name}-old")
        hub("delete", "configmap", name)
        wait_until(lambda: get_pod_quota(hub, f"{name}-old") == "20" and hub.get("configmap", name))
        assert hub.get("configmap", name)["data"] == {"key": "deployed"}
        update_count = watcher.wait_until_idle()
        assert update_count <= 2

        hub.create(*(build_tenant_namespace(f"{name}-{index}", name) for index in range(200)))
        wait_until(lambda: get_pod_quota(hub, f"{name}-199") == "20")
        assert watcher.wait_until_idle() - update_count <= 3
        assert watcher.get("/healthz")[0] == 200
        assert 'tenantry_watch_runs_total{result="failed"} 0' in watcher.get("/metrics")[1]

        module_path.write_text("open('executed', 'w').close()")
        hub("delete", "configmap", name)
        (error_event,) = wait_until(lambda: watcher.list_events("trouble"))
        assert (error_event["subject"], "team.naming differs" in error_event["problem"]) == ("code", True)
        assert watcher.get("/healthz") == (503, '{"troubles": ["code"]}')
        assert not (project.directory / "executed").exists()
        assert not hub.get("configmap", name)

        project.up()
        wait_until(lambda: watcher.get("/healthz")[0] == 200)
        watcher.wait_until_idle()
        hub("delete", "configmap", name)
        assert wait_until(lambda: hub.get("configmap", name))["data"] == {"key": "edited"}
    project.assert_no_changes()


def test_report_only_and_status_write_nothing(project, proxy, hub, name):
    configure_stack(project, name)
    project.up()
    proxy.requests.clear()
    with run_watcher(project, "--report-only") as watcher:
        hub("set", "image", f"deployment/{name}", "main=web:broken")
        hub.create(build_tenant_namespace(name, name))
        wait_until(lambda: len(watcher.list_events("drift")) >= 2)
        assert '"web:broken" => "web:1"' in str([event["plan"] for event in watcher.list_events("drift")])
        assert 'tenantry_watch_drift{cluster="hub",component="manifests"} 1' in watcher.get("/metrics")[1]
    assert read_status(project) == (3, {"manifests": ("unhealthy", 1), "usage-profiles": ("healthy", 1)})
    assert not proxy.list_writes()


@pytest.mark.slow
def test_a_halted_rollout_is_not_retried_and_a_partial_update_is_reconciled(project, hub, name):
    write_chart(project.directory / "chart")
    app = {"chart": {"path": "chart"}, "targets": ["hub:a", "hub:b"], "rollingUpdate": {"batchSize": 1}}
    broken_app = app | {"answers": [{"values": {"tag": "broken"}}], "timeout": 2}
    apps = {"apps": {name: app, f"{name}-bad": broken_app}}
    configure_stack(project, name, **apps)
    project.up(fails=True)
    assert read_status(project)[1][f"app-{name}-bad"][0] == "halted"
    shutil.rmtree(project.directory / "chart")

    with run_watcher(project) as watcher:
        hub("-n", f"{name}-a", "delete", "configmap/web")
        wait_until(lambda: hub.get("configmap", "web", f"{name}-a"))
        watcher.wait_until_idle()
        assert [event["result"] for event in watcher.list_events("updated")] == ["succeeded"]
        assert not hub.get("namespace", f"{name}-bad-b")

        write_chart(project.directory / "chart")
        configure_stack(project, name, "edited", 99, **apps)
        hub.create(build_tenant_namespace(name, name))
        wait_until(lambda: get_pod_quota(hub, name))
        watcher.wait_until_idle()
        project.up(TENANTRY_ONLY="manifests.*")
        hub("delete", "configmap", name)
        hub("-n", name, "delete", "quota", "--all")
        wait_until(lambda: hub.get("configmap", name) and get_pod_quota(hub, name))
        watcher.wait_until_idle()
        assert (hub.get("configmap", name)["data"], get_pod_quota(hub, name)) == ({"key": "edited"}, "20")
        assert watcher.get("/healthz")[0] == 200


def test_watch_recovers_from_a_stack_lock_and_a_cluster_restart_and_runs_the_policy_pack(
    project, sandbox, new_cluster, name
):
    project.clusters = {"hub": {"context": new_cluster.context}}
    configure_stack(project, name)
    project.up()
    lock_file = project.state / ".pulumi/locks/organization/tenantry/test/other.json"
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock_file.write_text(
        json.dumps(
            {"pid": os.getpid(), "username": "u", "hostname": "h", "timestamp": "2027-01-01T00:00:00Z"}
        )
    )

    with run_watcher(project) as watcher:
        new_cluster("delete", "configmap", name)
        assert wait_until(lambda: watcher.list_events("updated"))[0]["result"] == "locked"
        lock_file.unlink()
        wait_until(lambda: new_cluster.get("configmap", name))
        watcher.wait_until_idle()
        sandbox.pause_cluster(new_cluster.context)
        assert read_status(project)[0] == 1
        sandbox.resume_cluster(new_cluster.context)
        new_cluster.create(build_tenant_namespace(name, name))
        wait_until(lambda: get_pod_quota(new_cluster, name))
    assert not list(lock_file.parent.glob("*.json"))

    (policy_directory := project.directory / "policies").mkdir()
    (policy_directory / "PulumiPolicy.yaml").write_text(
        f"runtime: {{name: python, options: {{virtualenv: {ROOT}/.venv}}}}"
    )
    (policy_directory / "__main__.py").write_text(FREEZE_POLICY_SOURCE)
    project.env["PYTHONUNBUFFERED"] = "1"  # see policies/pack.py
    with run_watcher(project) as watcher:
        assert "policy pack policies is not what was deployed" in watcher.list_events("trouble")[0]["problem"]
        project.up()
        wait_until(lambda: watcher.get("/healthz")[0] == 200)
        new_cluster("delete", "configmap", name)
        wait_until(
            lambda: any("change freeze" in event["problem"] for event in watcher.list_events("trouble"))
        )
        assert not new_cluster.get("configmap", name)


@pytest.mark.slow
def test_a_failing_namespace_or_an_unreachable_cluster_blocks_no_other_reconciliation(
    project, sandbox, hub, new_cluster, name
):
    write_chart(project.directory / "chart", {"templates/a.yaml": [build_config_map("web", None)]})
    project.clusters["far"] = {"context": new_cluster.context}
    blocked, conflicting, new_namespace = (f"{name}-{key}" for key in ("held", "clash", "new"))
    hub.create(build_tenant_namespace(blocked, name), build_tenant_namespace(conflicting, "none"))
    resources = {"compute": build_quota(), "scratch": build_claim("scratch", None)}
    apps = {name: {"chart": {"path": "chart"}, "targets": ["far:a"]}}
    project.configure_stack(usageProfiles={"p": build_profile(name, resources)}, apps=apps)
    project.up()
    hub("label", "namespace", blocked, f"{name}-")
    project.up()
    hub("label", "namespace", blocked, f"{name}=x")
    assert f"> adopt PersistentVolumeClaim {blocked}/scratch" in project.up()

    hub.patch_object("quota", "compute", {"metadata": {"finalizers": ["example.com/hold"]}}, blocked)
    hub("-n", blocked, "delete", "quota/compute", "--wait=false")
    hub.create(
        build_object("v1", "ResourceQuota", "compute", conflicting, {"labels": {PROFILE_LABEL: "theirs"}})
    )
    hub("label", "namespace", conflicting, f"{name}=x")
    sandbox.pause_cluster(new_cluster.context)
    with run_watcher(project, "--resync=4") as watcher:
        hub.create(build_tenant_namespace(new_namespace, name))
        wait_until(lambda: get_pod_quota(hub, new_namespace))
        watcher.wait_until_idle()
        assert read_status(project)[1]["usage-profiles"][1] == 1

        sandbox.resume_cluster(new_cluster.context)
        new_cluster("-n", f"{name}-a", "delete", "configmap/web")
        hub("-n", conflicting, "delete", "quota/compute")
        wait_until(
            lambda: new_cluster.get("configmap", "web", f"{name}-a") and get_pod_quota(hub, conflicting)
        )
