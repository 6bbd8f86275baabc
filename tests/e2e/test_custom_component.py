"""Tests that run the code blocks of "Your own component" in docs/python.md."""

import json
import re

import yaml

from tests.e2e.test_watch import read_status, run_watcher
from tests.support.drivers import ROOT
from tests.support.objects import wait_until

DOCS_SECTION = (
    (ROOT / "docs/python.md").read_text().partition("## Your own component")[2].partition("\n## ")[0]
)
MODULE_SOURCE, PROGRAM_SOURCE, STACK_CONFIG = re.findall(r"(?s)```\w+\n(.*?)```", DOCS_SECTION)
TEAM_SPEC = yaml.safe_load(STACK_CONFIG)["tenantry:teams"]["payments"]


def install_example(project, module_source=MODULE_SOURCE):
    """Make `module_source` the only module in components/, as in a project from `tenantry init`."""
    (project.directory / "components").unlink()
    (project.directory / "components").mkdir()
    (project.directory / "components/teams.py").write_text(module_source)
    project.write_program(PROGRAM_SOURCE)


def get_pod_limit(cluster, namespace):
    return cluster.get("resourcequota", "team", namespace)["spec"]["hard"]["pods"]


def test_the_example_is_planned_applied_reconciled_and_retired(project, hub, name):
    assert len((MODULE_SOURCE + PROGRAM_SOURCE + STACK_CONFIG).splitlines()) < 60
    install_example(project)
    project.clusters["hub"]["labels"] = {"region": "eu"}
    project.configure_stack(teams={name: TEAM_SPEC})
    plan_file = project.directory / "plan.json"

    project.up(*project.enable_policies(), TENANTRY_PLAN_JSON=str(plan_file))

    changes = {
        (change["component"], change["action"], change["kind"])
        for change in json.loads(plan_file.read_text())["changes"]
    }
    assert changes == {("teams", "create", kind) for kind in ("Namespace", "ResourceQuota", "RoleBinding")}
    assert hub.get("namespace", name)["metadata"]["labels"]["region"] == "eu"
    assert [subject["name"] for subject in hub.get("rolebinding", "team", name)["subjects"]] == TEAM_SPEC[
        "members"
    ]

    hub.patch_object("resourcequota", "team", {"spec": {"hard": {"pods": "777"}}}, name)
    assert read_status(project)[1] == {"teams": ("healthy", 1)}

    project.configure_stack(teams={name: TEAM_SPEC | {"maxPods": 1}})  # this edit is never applied
    with run_watcher(project) as watcher:
        wait_until(lambda: watcher.list_events("updated"))
    assert get_pod_limit(hub, name) == "50"

    project.configure_stack(teams={})
    project.up()
    assert not hub.get("namespace", name)


def test_the_example_is_subject_to_validation_ownership_and_policies(project, hub, ns):
    install_example(project, MODULE_SOURCE.replace('"edit"', '"cluster-admin"'))

    project.configure_stack(teams={ns: TEAM_SPEC | {"maxPod": 1}})
    assert f"tenantry:teams.{ns}.maxPod is not a known key" in project.preview(fails=True)

    project.configure_stack(teams={ns: TEAM_SPEC})
    assert f"teams.{ns}.adopt" in project.up(fails=True)

    project.configure_stack(teams={ns: TEAM_SPEC | {"adopt": True}})
    assert (
        f"RoleBinding {ns}/team"
        in project.up(*project.enable_policies(), fails=True).partition("Policies:")[2]
    )
    assert not hub.get("resourcequota", "team", ns)
