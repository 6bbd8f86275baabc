"""Usage profiles. The tests share a cluster, so each uses a unique organization label."""

import asyncio

from aiohttp import web

from tests.support.charts import build_web_chart, write_chart
from tests.support.objects import (
    build_config_map,
    build_market_crd,
    build_market_object,
    build_object,
    build_quota,
    build_tenant_namespace,
)

PROFILE_LABEL = "cloud-agent.appuio.io/usage-profile"
SETTINGS_CONFIG_MAP = build_config_map("ignored", None, {"labels": {"mine": "kept"}})


def build_profile(organization_label, resources=None, **overrides):
    return {
        "clusters": ["hub"],
        "organizationLabel": organization_label,
        "resources": resources or {"compute": build_quota()},
        **overrides,
    }


def get_pod_quota(hub, namespace):
    quota = hub.get("resourcequota", "compute", namespace)
    return quota and quota["spec"]["hard"]["pods"]


def test_the_lifecycle_of_a_profile(project, proxy, hub, name):
    default_tenant, annotated_tenant, recreated_tenant, terminating, unrelated = (
        f"{name}-{key}" for key in ("a", "b", "c", "dying", "other")
    )
    annotations = {"resourcequota.appuio.io/compute.pods": "7", "resourcequota.appuio.io/compute.cpu": "lots"}
    hub.create(
        build_tenant_namespace(default_tenant, name),
        build_tenant_namespace(annotated_tenant, name, **annotations),
        build_tenant_namespace(recreated_tenant, name),
        build_tenant_namespace(terminating, name),
        build_tenant_namespace(unrelated, "x"),
    )
    hub.create(build_config_map("held", terminating, {"finalizers": ["example.com/hold"]}))
    hub("delete", "namespace", terminating, "--wait=false")
    project.configure_stack(
        usageProfiles={
            "standard": build_profile(name, {"compute": build_quota(), "settings": SETTINGS_CONFIG_MAP})
        }
    )

    assert (
        f"Namespace {annotated_tenant}: resourcequota.appuio.io/compute.cpu is ignored because 'lots'"
        in project.up()
    )
    assert [
        get_pod_quota(hub, namespace)
        for namespace in (default_tenant, annotated_tenant, recreated_tenant, terminating, unrelated)
    ] == ["20", "7", "20", None, None]
    labels = hub.get("configmap", "settings", default_tenant)["metadata"]["labels"]
    assert {"mine": "kept", PROFILE_LABEL: "standard"}.items() <= labels.items()
    proxy.requests.clear()
    project.assert_no_changes()
    assert not proxy.list_writes(dry_runs=True)

    hub("delete", "namespace", recreated_tenant)
    project.assert_no_changes()
    project.run_pulumi("refresh", "--yes", "--expect-no-changes")
    hub.create(build_tenant_namespace(recreated_tenant, name))
    hub.patch_object("resourcequota", "compute", {"spec": {"hard": {"pods": "777"}}}, default_tenant)
    hub("label", "namespace", annotated_tenant, f"{name}-")
    project.up()
    assert [
        get_pod_quota(hub, namespace) for namespace in (default_tenant, annotated_tenant, recreated_tenant)
    ] == ["20", None, "20"]
    assert hub.get("configmap", "settings", default_tenant)

    project.configure_stack(usageProfiles={"renamed": build_profile(name)})
    uid = hub.get_uid("resourcequota", "compute", default_tenant)
    project.up()
    assert hub.get_uid("resourcequota", "compute", default_tenant) == uid
    assert not hub.get("configmap", "settings", default_tenant)
    project.destroy()
    assert not get_pod_quota(hub, default_tenant)
    assert hub.get("namespace", default_tenant)


def test_namespaces_that_the_run_creates_get_their_profile_and_are_retired_with_its_objects(
    project, hub, name
):
    write_chart(project.directory / "chart", {"templates/a.yaml": build_web_chart()[1:]})
    profiles = {"usageProfiles": {"standard": build_profile(name)}}
    files = [project.write_manifest("m.yaml", build_tenant_namespace(f"{name}-m", name))]
    project.configure_stack(
        **profiles,
        manifests={"m": {"clusters": ["hub"], "files": files}},
        marketNetworks={name: {"cluster": "hub", "labels": {name: "x"}, "apps": {"a": {"kind": "Gateway"}}}},
        apps={name: {"chart": {"path": "chart"}, "targets": ["hub:a"], "namespaceLabels": {name: "x"}}},
    )
    new_namespaces = [f"{name}--a", f"{name}--a--app", f"{name}-a", f"{name}-m"]
    assert (
        f"Namespaces that this run creates get their profile: {', '.join(new_namespaces)}"
        in project.preview()
    )
    project.up()
    assert [get_pod_quota(hub, namespace) for namespace in new_namespaces] == ["20"] * 4
    project.assert_no_changes()

    project.configure_stack(**profiles)
    assert "orphan" not in project.up()
    assert not any(hub.get("namespace", namespace) for namespace in new_namespaces)
    project.assert_no_changes()


def test_profiles_conflict_by_name_and_a_cluster_can_select_one(project, hub, name):
    hub.create(build_tenant_namespace(name, name))
    profiles = {"small": build_profile(name), "large": build_profile(name, {"compute": build_quota(99)})}
    project.configure_stack(usageProfiles=profiles)
    assert "compute of profile large and resource compute of profile small conflict" in project.preview(
        fails=True
    )

    project.clusters["hub"]["usageProfile"] = "large"
    hub.create(build_market_crd("ZoneUsageProfile", "zoneusageprofiles", "cloudagent.appuio.io", "Cluster"))
    hub("wait", "--for=condition=Established", "crd/zoneusageprofiles.cloudagent.appuio.io")
    hub.create(owner := build_market_object("ZoneUsageProfile", name, group="cloudagent.appuio.io"))
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name}
    references = [reference | {"uid": hub.get_uid("zoneusageprofile", name)}]
    hub.create(
        build_object(
            "v1",
            "ResourceQuota",
            "compute",
            name,
            {"labels": {PROFILE_LABEL: "theirs"}, "ownerReferences": references},
        )
    )
    project.configure_stack(usageProfiles=profiles | {"large": profiles["large"] | {"adopt": True}})
    assert "(resource compute of profile large) conflicts with profile theirs" in project.preview(fails=True)
    project.configure_stack(
        usageProfiles=profiles | {"large": profiles["large"] | {"adopt": [f"ResourceQuota {name}/compute"]}}
    )
    project.up()
    assert get_pod_quota(hub, name) == "99"
    assert "ownerReferences" not in hub.get("resourcequota", "compute", name)["metadata"]
    hub("delete", "crd", "zoneusageprofiles.cloudagent.appuio.io")


def test_a_failing_or_concurrently_deleted_namespace_blocks_no_other(project, proxy, hub, name):
    healthy, conflicting, failing, deleted = namespaces = [
        f"{name}-{key}" for key in ("fine", "taken", "failing", "vanishing")
    ]
    hub.create(
        *(build_tenant_namespace(namespace, name) for namespace in namespaces),
        build_object("v1", "ResourceQuota", "compute", conflicting),
    )
    role_binding = build_object(
        "rbac.authorization.k8s.io/v1", "RoleBinding", "x", roleRef={"kind": "ClusterRole", "name": "view"}
    )
    project.configure_stack(
        usageProfiles={"standard": build_profile(name, {"compute": build_quota(), "viewers": role_binding})}
    )

    async def inject_faults(request, forward):
        if request.method == "PATCH" and "dryRun" not in request.query and "resourcequotas" in request.path:
            if failing in request.path:
                return web.json_response({"message": "no more quotas here"}, status=403)
            if deleted in request.path:
                await asyncio.to_thread(hub, "delete", "namespace", deleted, "--wait=false")
        return await forward()

    proxy.intercept = inject_faults
    conflict_error = (
        f"ResourceQuota {conflicting}/compute (resource compute of profile standard) already exists"
    )
    assert conflict_error in project.preview(fails=True)
    output = project.run_pulumi("up", "--yes", fails=True).rpartition("Diagnostics:")[2]

    assert conflict_error in output
    assert f"ResourceQuota {failing}/compute: applying it failed: no more quotas here" in output
    assert f"{deleted}/compute:" not in output
    assert get_pod_quota(hub, healthy) == "20"
    assert all(hub.get("rolebinding", "viewers", namespace) for namespace in (healthy, conflicting, failing))
    proxy.intercept = None
    hub("-n", conflicting, "delete", "resourcequota/compute")
    project.up()
    assert [get_pod_quota(hub, namespace) for namespace in (conflicting, failing)] == ["20", "20"]


def test_an_invalid_profile_writes_nothing_and_identical_diffs_are_grouped(project, hub, name):
    hub.create(*(build_tenant_namespace(f"{name}-{index}", name) for index in range(40)))
    project.configure_stack(
        usageProfiles={
            "p": build_profile(name, {"settings": SETTINGS_CONFIG_MAP, "compute": build_quota("many")})
        }
    )
    assert "the API server rejected it" in project.up(fails=True)
    assert not hub.get("configmap", "settings", f"{name}-0")
    project.configure_stack(
        usageProfiles={"p": build_profile(name, {"wide": {"apiVersion": "v1", "kind": "Namespace"}})}
    )
    assert "a Namespace is not namespaced" in project.preview(fails=True)

    project.configure_stack(usageProfiles={"p": build_profile(name)})
    project.up()
    project.configure_stack(usageProfiles={"p": build_profile(name, {"compute": build_quota(21)})})
    output = project.preview()
    assert 'each: spec.hard.pods: "20" => "21"' in output
    assert len(output.splitlines()) < 30
