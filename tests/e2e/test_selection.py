"""Partial runs: TENANTRY_ONLY, TENANTRY_CLUSTERS, `suspend` and Pulumi's `--target`."""

import json

import pytest

from tests.support.charts import TAG, run_tenantry, write_chart
from tests.support.objects import build_config_map, build_namespace, build_object, build_quota


class Stack:
    """The apps `first` and `second`, and the manifest sets `base` and `extra`. Each has one ConfigMap."""

    def __init__(self, project, namespace):
        self.project, self.namespace = project, namespace
        self.apps, self.manifests, self.sections = {}, {}, {}
        self.set_version("v1")

    def set_version(self, version):
        for key in ("first", "second"):
            write_chart(
                self.project.directory / key, {"templates/a.yaml": [build_config_map(key, None, tag=TAG)]}
            )
            target = {"clusters": {}, "release": key, "namespace": self.namespace}
            self.apps[key] = {
                "chart": {"path": key},
                "targets": [target],
                "answers": [{"values": {"tag": version}}],
            }
        for key in ("base", "extra"):
            self.manifests[key] = {
                "clusters": {},
                "objects": [build_config_map(key, self.namespace, tag=version)],
            }

    def up(self, *arguments, **options):
        self.project.configure_stack(apps=self.apps, manifests=self.manifests, **self.sections)
        return self.project.up(*arguments, **options)

    def get_versions(self, cluster):
        config_maps = (
            cluster.get("configmap", key, self.namespace) for key in ("first", "second", "base", "extra")
        )
        return [live and live["data"]["tag"] for live in config_maps]

    def read_status(self):
        return json.loads(run_tenantry(self.project, "status", "--json"))


@pytest.fixture
def stack(project, name):
    return Stack(project, name)


def test_errors_and_outages_outside_the_selection_block_nothing(project, stack, hub, eu):
    project.clusters["eu"] = {"context": "eu", "labels": {"region": "eu"}}
    stack.up()
    stack.set_version("v2")
    stack.apps["first"]["dependsOn"] = ["manifests.base"]
    stack.apps["second"]["timeout"] = "never"
    stack.manifests["extra"]["files"] = ["missing.yaml"]
    project.clusters["hub"] = {"context": "no-such-context"}

    output = stack.up(TENANTRY_ONLY="apps.first", TENANTRY_CLUSTERS="region=eu")

    assert (stack.get_versions(eu), stack.get_versions(hub)) == (["v2", "v1", "v1", "v1"], ["v1"] * 4)
    assert "manifests.base has pending changes on eu" in output
    assert "manifests.extra has" not in output
    assert len(run_tenantry(project, "history", "first").splitlines()) == 2
    status = stack.read_status()
    assert status["selection"] == "TENANTRY_ONLY=apps.first TENANTRY_CLUSTERS=region=eu"
    assert {(row["health"], row["drift"]) for row in status["components"]} == {("healthy", 0)}
    assert "apps.frist matches no unit. Did you mean apps.first?" in stack.up(
        TENANTRY_ONLY="apps.frist", fails=True
    )
    assert "cannot be limited by TENANTRY_ONLY" in project.destroy(TENANTRY_ONLY="apps.first", fails=True)

    project.clusters["hub"] = {"context": "hub"}
    stack.set_version("v2")
    stack.up()
    assert stack.get_versions(eu) + stack.get_versions(hub) == ["v2"] * 8
    assert stack.read_status()["selection"] == ""


def test_a_partial_run_retires_only_what_no_skipped_unit_declares(project, stack, hub, name):
    moved, dropped = (
        build_object("v1", "Secret", "moved", name),
        build_object("v1", "Secret", "dropped", name),
    )
    stack.manifests["base"]["objects"] += [moved, dropped]
    stack.manifests["extra"]["objects"] += [build_object("v1", "Secret", "skipped", name)]
    stack.up()
    uid = hub.get_uid("secret", "moved", name)

    stack.set_version("v2")
    stack.manifests["base"]["objects"] += [moved]
    stack.up(TENANTRY_ONLY="manifests.base")
    assert not hub.get("secret", "dropped", name)
    assert hub.get("secret", "skipped", name)

    stack.set_version("v2")
    (project.directory / "second/templates/moved.yaml").write_text(json.dumps(moved))
    assert f"retiring Secret {name}/moved is deferred, as apps.second" in stack.up(
        TENANTRY_ONLY="manifests.base"
    )
    assert {row["drift"] for row in stack.read_status()["components"]} == {0}

    stack.up()
    assert hub.get_uid("secret", "moved", name) == uid
    assert not hub.get("secret", "skipped", name)

    stack.manifests["base"] |= {"objects": [moved], "adopt": True}
    assert "belongs to apps.second, which this run skips" in stack.up(
        TENANTRY_ONLY="manifests.base", fails=True
    )


def test_a_suspended_or_unselected_unit_keeps_its_objects_and_its_credentials(project, stack, hub, name):
    stack.sections["edge"] = {"hub": {"nodes": {name: {}}, "writeFilesTo": "files"}}
    try:
        stack.up()
        certificate = (project.directory / "files/gateway/ca.crt").read_text()
        stack.set_version("v2")
        stack.manifests["base"]["suspend"] = stack.apps["second"]["suspend"] = True
        stack.manifests["new"] = {"clusters": {}, "objects": [build_config_map("new", name)], "suspend": True}
        hub.patch_object("configmap", "base", {"data": {"tag": "edited"}}, name)

        stack.up()

        assert stack.get_versions(hub) == ["v2", "v1", "edited", "v2"]
        suspended_units = [
            row["units"] for row in stack.read_status()["components"] if row["health"] == "suspended"
        ]
        assert suspended_units == [["apps.second"], ["manifests.base"]]
        assert stack.read_status()["suspended"] == ["apps.second", "manifests.base", "manifests.new"]

        edge = stack.sections.pop("edge")
        del stack.apps["first"]
        stack.up(TENANTRY_ONLY="manifests.*")
        assert stack.get_versions(hub)[0] == "v2"
        stack.sections["edge"] = edge
        assert "+ issue" not in stack.up()
        assert (project.directory / "files/gateway/ca.crt").read_text() == certificate
        assert stack.get_versions(hub) == [None, "v1", "edited", "v2"]
    finally:
        project.destroy()  # the gateway's role has the same name in every stack


def test_a_target_on_a_resource_of_tenantry_fails_before_any_write(project, proxy, stack):
    stack.up()
    stack.set_version("v2")
    proxy.requests.clear()

    for arguments in (
        ["--target", project.find_urn("MultiClusterApp"), "--target-dependents"],
        ["-t**::manifests"],
    ):
        assert "set TENANTRY_ONLY=" in stack.up(*arguments, fails=True)
    assert "--target skips all of Tenantry's units" in stack.up("--target", "**::database")

    assert proxy.requests == []
    assert stack.read_status()["finished"]


def test_a_selector_does_not_retire_a_removed_cluster(project, stack, hub, eu):
    project.clusters["eu"] = {"context": "eu", "labels": {"region": "eu"}}
    stack.up()
    del project.clusters["eu"]
    stack.manifests["extra"]["dependsOn"] = ["no-such-unit"]

    stack.up(TENANTRY_CLUSTERS="region!=eu", TENANTRY_ONLY="apps.*,manifests.base")
    assert stack.get_versions(eu) == ["v1"] * 4

    stack.up(TENANTRY_CLUSTERS="eu")
    assert stack.get_versions(eu) + stack.get_versions(hub) == [None] * 4 + ["v1"] * 4


def test_a_partial_run_keeps_what_a_deployed_skipped_unit_needs(project, stack, hub, name):
    other = f"{name}-other"
    stack.manifests["base"]["objects"] += [build_namespace(other)]
    stack.manifests["account"] = {
        "clusters": {},
        "objects": [build_object("v1", "ServiceAccount", "default", other)],
    }
    stack.manifests["user"] = {
        "clusters": {},
        "objects": [build_config_map("user", name)],
        "dependsOn": ["extra"],
    }
    stack.up()

    stack.set_version("v1")
    del stack.apps["first"]
    assert f"retiring Namespace {name} is deferred" in stack.up(TENANTRY_ONLY="apps.first")
    assert "is deferred, as manifests.account" in stack.up(TENANTRY_ONLY="manifests.base")
    del stack.manifests["extra"], stack.manifests["user"]
    assert "is deferred, as manifests.user" in stack.up(TENANTRY_ONLY="manifests.extra")
    assert stack.get_versions(hub) == [None, "v1", "v1", "v1"]
    assert hub.get("namespace", other)["status"]["phase"] == "Active"

    stack.up()
    assert stack.get_versions(hub) == [None, "v1", "v1", None]
    assert "tenantry/owner" in hub.get("namespace", name)["metadata"]["labels"]


def test_a_partial_run_names_the_skipped_unit_behind_an_error_or_a_missing_profile(project, stack, hub, name):
    stack.sections["usageProfiles"] = {
        "small": {"clusters": {}, "organizationLabel": name, "resources": {"quota": build_quota()}}
    }
    stack.apps["first"]["namespaceLabels"] = {name: "x"}
    assert "usageProfiles.small has pending changes on hub" in stack.up(TENANTRY_ONLY="apps.first")

    stack.manifests["extra"] |= {
        "objects": [build_object("new.example.com/v1", "Widget", "a")],
        "dependsOn": ["base"],
    }
    assert "manifests.base has pending changes" in stack.up(TENANTRY_ONLY="manifests.extra", fails=True)

    stack.apps["renamed"] = stack.apps.pop("first")
    assert "belongs to apps.first, which this run skips" in stack.up(TENANTRY_ONLY="apps.renamed", fails=True)
