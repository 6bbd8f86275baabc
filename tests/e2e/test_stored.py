"""State from earlier releases stays compatible. tests/support/stored.py generated the fixtures."""

import json
from contextlib import closing, contextmanager

import pytest
import yaml

from tenantry.kube.model import ownership
from tests.support.charts import run_tenantry
from tests.support.drivers import Project
from tests.support.proxy import Proxy
from tests.support.stored import (
    FIXTURE_DIRECTORY,
    FIXTURE_ENVIRONMENT,
    fake_cluster_identity,
    import_stack,
    list_object_writes,
    restore_objects,
)


@pytest.fixture
def project(env, tmp_path):
    return Project(tmp_path / "project", env | FIXTURE_ENVIRONMENT, secrets_provider="passphrase")


@contextmanager
def restore_stack(project, sandbox, cluster, fixture):
    """Load `fixture` into `project` and `cluster`, and yield the proxy between the two."""
    with closing(Proxy(sandbox.get_cluster(cluster.context))) as proxy:
        fake_cluster_identity(proxy, fixture["identity"])
        proxy.attach_project(project)
        restore_objects(cluster, fixture["objects"])
        import_stack(project, fixture)
        yield proxy


@pytest.mark.parametrize("fixture_path", sorted(FIXTURE_DIRECTORY.glob("*.json")), ids=lambda path: path.stem)
def test_a_stored_stack_updates_without_writes_and_destroys(project, sandbox, new_cluster, fixture_path):
    with restore_stack(project, sandbox, new_cluster, json.loads(fixture_path.read_text())) as proxy:
        assert "web 0.1.0" in run_tenantry(project, "history", "web")

        project.preview(TENANTRY_PLAN_JSON="plan.json")
        changes = json.loads((project.directory / "plan.json").read_text())["changes"]
        assert {change["action"] for change in changes} <= {"await"}

        project.up()
        assert proxy.requests and list_object_writes(proxy) == []

        project.destroy()
    assert (
        new_cluster(
            "get", "namespaces,crds,clusterroles,priorityclasses", "-l", ownership.OWNER_LABEL, "-oname"
        )
        == ""
    )
    assert not new_cluster.get("namespace", "web-shop")


def test_a_partial_run_converts_a_stored_stack_with_a_protected_network(project, sandbox, new_cluster):
    fixture = json.loads((FIXTURE_DIRECTORY / "30b74b6.json").read_text())
    for resource in fixture["state"]["deployment"]["resources"]:
        resource["protect"] = resource["urn"].endswith("::network-market@eu")
    stack_file = yaml.safe_load(fixture["files"]["stacks/Pulumi.test.yaml"])
    stack_file["config"]["tenantry:marketNetworks"]["market"]["apps"]["bidder"]["protect"] = True
    fixture["files"]["stacks/Pulumi.test.yaml"] = yaml.safe_dump(stack_file)

    with restore_stack(project, sandbox, new_cluster, fixture) as proxy:
        project.up(TENANTRY_ONLY="manifests.platform")
        assert list_object_writes(proxy) == []
        rows = json.loads(run_tenantry(project, "status", "--json"))["components"]
        assert [row["objects"] for row in rows if row["component"] == "app-web"] == [8]

        project.up()
        assert {method for method, _ in list_object_writes(proxy)} == {"PATCH"}
        assert "tenantry:ObjectSet" not in project.run_pulumi("stack", "export")
        assert "web 0.1.0" in run_tenantry(project, "history", "web")
        project.assert_no_changes()
        assert "protect" in project.destroy(fails=True)
    assert new_cluster.get("namespace", "market--bidder--app")


def test_a_kustomize_directory_of_the_plugin_is_taken_over_without_it(project, sandbox, new_cluster):
    def read_versions():
        objects = json.loads(
            new_cluster("get", "namespaces,configmaps,deployments", "-A", "-l", "overlay", "-ojson")
        )
        pods = new_cluster("get", "pods", "-n", "motd", "-oname")
        return [(live["metadata"]["uid"], live.get("spec")) for live in objects["items"]], pods

    fixture = json.loads((FIXTURE_DIRECTORY / "kustomize/73e715a.json").read_text())
    with restore_stack(project, sandbox, new_cluster, fixture):
        new_cluster("rollout", "status", "-n", "motd", "deployment/motd")
        versions = read_versions()
        assert "3 to adopt" in project.preview(*project.enable_policies())

        stack_yaml = project.stack_file.read_text()
        project.stack_file.write_text(stack_yaml.replace("path:", "suspend: true\n      path:"))
        project.up()
        project.stack_file.write_text(stack_yaml)
        project.up()
        project.up()

        assert read_versions() == versions
        assert "kubernetes:" not in project.run_pulumi("stack", "export")
        project.destroy()
    assert not new_cluster.get("namespace", "motd")


def test_a_stored_identity_check_rejects_another_cluster_and_destroys(project, proxy):
    fixture = json.loads((FIXTURE_DIRECTORY / "kustomize/30b74b6.json").read_text())
    remove_plugin_resources(fixture["state"]["deployment"])
    import_stack(project, fixture)

    assert "points to a different cluster" in project.destroy(fails=True)
    assert project.find_urn("IdentityCheck").endswith("::motd@eu")

    fake_cluster_identity(proxy, fixture["identity"])
    project.destroy()
    assert "resources" not in json.loads(project.run_pulumi("stack", "export"))["deployment"]


def remove_plugin_resources(deployment):
    """Remove pulumi-kubernetes resources from `deployment`: Pulumi cannot delete them without the plugin."""
    resources = [resource for resource in deployment["resources"] if "kubernetes" not in resource["type"]]
    urns = {resource["urn"] for resource in resources}
    for resource in resources:
        resource["dependencies"] = [urn for urn in resource.get("dependencies", []) if urn in urns]
    deployment["resources"] = resources
