"""Ownership, recovery and secrecy under seeded fault injection. `make faults` runs 200 seeds."""

import json
import os
import random
import signal
import subprocess
from base64 import b64encode
from contextlib import suppress

import psutil
import pytest

from tests.support.charts import build_hook, write_chart
from tests.support.drivers import Project
from tests.support.faults import FAULT_KINDS, FaultInjector
from tests.support.objects import (
    build_config_map,
    build_deployment,
    build_object,
    build_quota,
    build_tenant_namespace,
    has_exited,
    wait_until,
)

DISRUPTIONS = ("kill pulumi", "kill provider", "restart", "finalizer", "race")
RESOURCE_TYPES = "configmaps,secrets,deployments,jobs,resourcequotas"
CONFIG_MAP_COUNT = 12
# Together, these seeds cover every disruption and every fault kind, and kill both an up and a destroy.
DEFAULT_SEEDS = range(6)
EXEC_CREDENTIAL = {
    "apiVersion": "client.authentication.k8s.io/v1",
    "kind": "ExecCredential",
    "status": {"token": "%s"},
}
EXEC_PLUGIN_SCRIPT = f"printf '{json.dumps(EXEC_CREDENTIAL)}' $(cat \"$0\")"


def pytest_generate_tests(metafunc):
    metafunc.parametrize(
        "seed", range(seed_count) if (seed_count := metafunc.config.getoption("seeds")) else DEFAULT_SEEDS
    )


class FaultScenario:
    def __init__(self, project, proxy, hub, name):
        self.project, self.hub, self.name, self.namespace = project, hub, name, f"{name}-a"
        self.password, self.captured_strings = f"planted-{name}", []
        self.was_killed = False
        hub.create(build_tenant_namespace(self.namespace, name), build_config_map("theirs", self.namespace))
        (token_file := project.directory / "token").write_text(proxy.token)
        plugin = {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": ["-c", EXEC_PLUGIN_SCRIPT, str(token_file)],
        }
        proxy.attach_project(project, {"exec": plugin})
        secret = build_object("v1", "Secret", "login", stringData={"password": "{{ .Values.password }}"})
        write_chart(
            project.directory / "chart",
            {"templates/a.yaml": [build_deployment("web", None), secret, build_hook("task", "post-install")]},
        )
        objects = [build_config_map(f"m{index}", self.namespace) for index in range(CONFIG_MAP_COUNT)]
        objects.append(
            build_object("v1", "Secret", "own", self.namespace, stringData={"password": self.password})
        )
        answers = [{"valuesFiles": [project.write_manifest("values.yaml", {"password": self.password})]}]
        project.configure_stack(
            manifests={
                "main": {
                    "clusters": ["hub"],
                    "files": [project.write_manifest("main.yaml", *objects)],
                    "timeout": 40,
                }
            },
            apps={
                name: {"chart": {"path": "chart"}, "targets": ["hub:a"], "answers": answers, "timeout": 60}
            },
            usageProfiles={
                "p": {"clusters": ["hub"], "organizationLabel": name, "resources": {"q": build_quota()}}
            },
        )
        self.initial_unowned_objects = self.read_unowned_objects()

    def read_unowned_objects(self):
        return self.hub.get("configmap", "theirs", self.namespace), self.hub.get("namespace", self.namespace)

    def list_owned_objects(self):
        return self.hub("get", RESOURCE_TYPES, "-n", self.namespace, "-l", "tenantry/owner", "-oname").split()

    def run_pulumi(self, command, on_started=lambda process: None, **options):
        """Run `command` and return whether it succeeded. Record its output and its processes' arguments."""
        with (self.project.directory / "output").open("w+") as output:
            process = self.project.start(command, "--yes", "--skip-preview", output=output, **options)
            on_started(process)
            for _ in range(3000):
                with suppress(psutil.Error):
                    # Start from this process: a fork server's children do not descend from Pulumi.
                    self.captured_strings += (
                        " ".join(descendant.cmdline())
                        for descendant in psutil.Process().children(recursive=True)
                    )
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                    break
            output.seek(0)
            self.last_output = output.read()
        self.captured_strings.append(self.last_output)
        assert "Traceback" not in self.last_output or self.was_killed, self.last_output
        return process.wait(1) == 0

    def kill_process(self, process, process_name):
        descendants = psutil.Process(process.pid).children(recursive=True)
        provider_host = next(child for child in descendants if "pulumi.dynamic" in child.cmdline())
        os.kill(process.pid if process_name == "pulumi" else provider_host.pid, signal.SIGKILL)
        self.was_killed = True
        process.wait(60)
        wait_until(lambda: has_exited(provider_host))
        for orphan in descendants:
            with suppress(psutil.NoSuchProcess):
                orphan.kill()


def test_after_a_fault_up_converges_and_destroy_deletes_every_owned_object(
    project, proxy, sandbox, hub, env, name, seed, record_property
):
    rng, disruption, scenario = (
        random.Random(seed),
        DISRUPTIONS[seed % len(DISRUPTIONS)],
        FaultScenario(project, proxy, hub, name),
    )
    command = {"finalizer": "destroy", "race": "up"}.get(disruption) or ("up", "destroy")[
        seed // len(DISRUPTIONS) % 2
    ]
    fault_kinds = {
        FAULT_KINDS[seed % len(FAULT_KINDS)],
        FAULT_KINDS[-1 - seed % len(FAULT_KINDS)],
        *rng.sample(FAULT_KINDS, rng.randrange(4)),
    }
    injector, contested_name = (
        FaultInjector(proxy, project.directory / "token", rng, fault_kinds),
        f"m{rng.randrange(CONFIG_MAP_COUNT)}",
    )
    if disruption == "finalizer":
        project.stack_file.write_text(project.stack_file.read_text().replace("timeout: 40", "timeout: 4"))
    if command == "destroy":
        assert scenario.run_pulumi("up"), scenario.last_output
    if disruption == "finalizer":
        hub.patch_object(
            "configmap",
            contested_name,
            {"metadata": {"finalizers": ["example.com/stuck"]}},
            scenario.namespace,
        )
    else:
        injector.pause_at_write(rng.randint(1, 4 if disruption == "race" else CONFIG_MAP_COUNT + 5))
    if disruption == "race":
        competing_project = Project(project.directory.with_name("rival"), env)
        competing_project.declare_objects(
            build_config_map(contested_name, scenario.namespace, key="the rival's")
        )

    def inject_disruption(process):
        if disruption != "finalizer":
            assert injector.paused_event.wait(120)
        if disruption.startswith("kill"):
            scenario.kill_process(process, disruption.removeprefix("kill "))
        elif disruption == "restart":
            sandbox.pause_cluster("hub")
            injector.resume_event.set()
            sandbox.resume_cluster("hub")
        elif disruption == "race":
            competing_project.start("up", "--yes", "--skip-preview").communicate()
        injector.resume_event.set()

    proxy.intercept = injector
    succeeded = scenario.run_pulumi(
        command, inject_disruption, use_fork_server=not disruption.startswith("kill")
    )
    proxy.intercept = None
    record_property("faults", [disruption, *(+injector.fault_counts)])

    if scenario.was_killed:
        project.run_pulumi("cancel", "--yes")
        scenario.was_killed = False
    elif disruption == "finalizer":
        assert not succeeded and "example.com/stuck" in scenario.last_output, scenario.last_output
        hub.patch_object("configmap", contested_name, {"metadata": {"finalizers": None}}, scenario.namespace)
    elif disruption == "race":
        owns_contested = hub.get("configmap", contested_name, scenario.namespace)["data"] == {"key": "value"}
        assert succeeded == owns_contested, scenario.last_output
        competing_project.destroy()
        assert bool(hub.get("configmap", contested_name, scenario.namespace)) == owns_contested
    if command == "up" or rng.random() < 0.5:
        assert scenario.run_pulumi("up"), scenario.last_output
        assert (
            len(
                [
                    object_name
                    for object_name in scenario.list_owned_objects()
                    if not object_name.startswith("job")
                ]
            )
            == CONFIG_MAP_COUNT + 5
        )
        project.preview("--expect-no-changes")
    state_before_destroy = project.read_state_files()
    assert scenario.run_pulumi("destroy"), scenario.last_output

    assert scenario.list_owned_objects() == []
    assert scenario.read_unowned_objects() == scenario.initial_unowned_objects
    password_bytes = scenario.password.encode()
    secret_strings = [
        scenario.password,
        proxy.token,
        *(b64encode(password_bytes[offset:]).decode()[:16] for offset in range(3)),
    ]
    assert [
        secret
        for secret in secret_strings
        if secret
        in json.dumps([state_before_destroy, project.read_state_files(), *scenario.captured_strings])
    ] == []


@pytest.fixture(autouse=True)
def _delete_namespace(hub, name):
    yield
    hub("delete", "namespace", f"{name}-a", "--wait=false")
