"""The next command recovers from a failed update, a partial update or a lost state."""

import json
import re

import yaml

from tests.support.drivers import ROOT, Project
from tests.support.objects import build_config_map, build_deployment


def test_a_failed_update_is_not_recorded_as_ready_and_its_objects_are_pruned_later(project, hub, ns):
    project.declare_objects(
        build_deployment("web", ns, image="web:broken"), build_config_map("a", ns), timeout=3
    )
    output = project.up(fails=True)
    assert re.search(rf"ready; waiting for Deployment {ns}/web: 0 of \d pods available", output)
    assert f"cluster hub: Deployment {ns}/web is not ready after 3 s" in output

    project.declare_objects(
        build_deployment("web", ns, image="web:broken"), build_config_map("a", ns), timeout=1
    )
    output = project.up(fails=True)  # no writes are planned, but it still waits for readiness
    assert f"cluster hub: Deployment {ns}/web is not ready after 1 s" in output
    assert "ImagePullBackOff" in output

    project.declare_objects(build_config_map(ns, "default"))
    project.up()
    assert hub("-n", ns, "get", "configmaps,deployments", "-l", "tenantry/owner", "-oname") == ""


def test_destroy_fails_at_the_recorded_timeout_and_can_be_rerun(project, hub, ns):
    project.declare_objects(build_config_map("a", ns, {"finalizers": ["example.com/hold"]}), timeout=1)
    project.up()

    output = project.destroy(fails=True)

    assert f"ConfigMap {ns}/a is not deleted after 1 s: it waits for finalizer example.com/hold" in output
    hub.patch_object("configmap", "a", {"metadata": {"finalizers": None}}, ns)
    project.destroy()


def test_a_new_stack_of_the_same_name_needs_adopt_for_the_objects_of_a_lost_state(project, env, new_cluster):
    dev_config = yaml.safe_load((ROOT / "stacks/Pulumi.dev.yaml").read_text())["config"]
    external_secrets, edge, profiles = (
        dev_config[f"tenantry:{key}"] for key in ("externalSecrets", "edge", "usageProfiles")
    )
    external_secrets["eu"]["bundle"]["path"] = str(ROOT / external_secrets["eu"]["bundle"]["path"])
    web_app = dev_config["tenantry:apps"]["web"] | {"targets": ["eu:shop", "eu:blog"], "rollingUpdate": {}}
    web_app["chart"]["path"] = str(ROOT / web_app["chart"]["path"])

    def configure_stack(stack, **adopt):
        stack.clusters = {"eu": {"context": new_cluster.context, "labels": {"role": "tenants"}}}
        stack.configure_stack(
            externalSecrets={"eu": external_secrets["eu"] | adopt},
            edge={"eu": edge["eu"] | adopt},
            usageProfiles={"standard": profiles["standard"] | adopt},
            apps={"web": web_app | adopt},
            marketNetworks={"m": {"cluster": "eu", "apps": {"a": {"kind": "Gateway"} | adopt}}},
        )

    def get_owner_by_uid():
        kinds = "namespaces,crds,clusterroles,roles,quota,deployments,secrets,validatingwebhookconfigurations"
        items = json.loads(new_cluster("get", kinds, "-A", "-l", "tenantry/owner", "-ojson"))["items"]
        return {live["metadata"]["uid"]: live["metadata"]["labels"]["tenantry/owner"] for live in items}

    configure_stack(project)
    project.up()
    old_owners, new_stack = get_owner_by_uid(), Project(project.directory.with_name("new"), env)
    configure_stack(new_stack)
    assert "set externalSecrets.eu.adopt to true" in new_stack.preview(fails=True)
    configure_stack(new_stack, adopt=True)
    new_stack.up()

    new_owners = get_owner_by_uid()
    assert new_owners.keys() == old_owners.keys()
    assert set(new_owners.values()).isdisjoint(old_owners.values())
    configure_stack(new_stack)
    project.destroy()  # the old stack has the same name, and no longer owns anything
    new_stack.assert_no_changes()
    assert get_owner_by_uid() == new_owners
