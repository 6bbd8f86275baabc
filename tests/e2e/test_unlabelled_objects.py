"""Each component retires its objects by recorded UID after their ownership metadata has been removed."""

import pytest
from aiohttp import web

from tenantry.kube.model import ownership
from tenantry.sandbox.sandbox import Sandbox
from tests.e2e.test_market_network_on_kcp import KCP_CRD_DIRECTORY, Kcp
from tests.support.charts import write_chart
from tests.support.engine import list_config_maps, strip_ownership_metadata
from tests.support.fake_kcp import FakeKcp
from tests.support.objects import build_config_map, build_quota, build_tenant_namespace

NO_OWNERSHIP_METADATA = {"labels": None, "annotations": None}


@pytest.fixture
def kcp(env, tmp_path_factory):
    """A fake kcp in a separate sandbox, because two fakes in one sandbox would share cluster names."""
    if not KCP_CRD_DIRECTORY.is_dir():
        pytest.skip("kcp's CRDs are not in ../shared/data/kcp")
    sandbox = Sandbox(tmp_path_factory.mktemp("kcp-sandbox"))
    try:
        sandbox.start(["hub"])
        fake = FakeKcp(sandbox, KCP_CRD_DIRECTORY)
        yield Kcp(fake.build_kubeconfig(), env, tmp_path_factory.mktemp("kcp"), fake)
        fake.close()
    finally:
        sandbox.stop(delete=True)


def test_every_component_retires_its_stripped_objects(project, proxy, hub, name, ns):
    def configure_stack(chart_objects, targets, **sections):
        write_chart(
            project.directory / "chart",
            {"templates/all.yaml": [build_config_map(map_name, None) for map_name in chart_objects]},
        )
        files = [project.write_manifest("main.yaml", build_config_map("manifest", ns))]
        project.configure_stack(
            manifests={"main": {"clusters": ["hub"], "files": files}},
            apps={name: {"chart": {"path": "chart"}, "targets": targets}},
            **sections,
        )

    first_namespace, second_namespace, tenant_name = f"{name}-first", f"{name}-second", f"{name}-tenant"
    hub.create(build_tenant_namespace(tenant_name, name))
    profile = {"clusters": ["hub"], "organizationLabel": name, "resources": {"quota": build_quota()}}
    access = [{"resource": "configmaps", "namespace": ns, "verbs": ["get"]}]
    edge = {"hub": {"nodes": {name: {"access": access}}}}
    configure_stack(["kept", "pruned"], ["hub:first", "hub:second"], usageProfiles={"p": profile}, edge=edge)
    project.up()
    for body in (
        build_config_map("pruned", first_namespace),
        build_config_map("kept", second_namespace),
        build_config_map("pruned", second_namespace),
    ):
        strip_ownership_metadata(hub, body)
    hub.patch_object(
        "resourcequota", "quota", {"metadata": NO_OWNERSHIP_METADATA | {"managedFields": [{}]}}, tenant_name
    )
    binding = f"tenantry:edge-node:{name}"
    hub.patch_object("rolebinding", binding, {"metadata": NO_OWNERSHIP_METADATA}, ns)

    configure_stack(["kept"], ["hub:first"])
    output = project.up()

    assert f"- retire RoleBinding {ns}/{binding}" in output
    assert not hub.get("rolebinding", binding, ns)
    assert not hub.get("resourcequota", "quota", tenant_name)
    assert list_config_maps(hub, first_namespace) == {"kept"}
    assert not hub.get("namespace", second_namespace)

    async def reject_deletes(request, forward):
        is_delete = request.method == "DELETE"
        return web.json_response({"message": "rejected"}, status=403) if is_delete else await forward()

    for body in (build_config_map("manifest", ns), build_config_map("kept", first_namespace)):
        strip_ownership_metadata(hub, body)
    proxy.intercept = reject_deletes
    project.destroy(fails=True)  # removes the ObjectSet from the state, but not its Inventory
    proxy.intercept = None
    project.destroy()
    assert list_config_maps(hub, ns) == set()
    assert not hub.get("namespace", first_namespace)


@pytest.mark.slow
def test_stripped_kcp_workspaces_and_their_contents_are_retired(project, kcp, name):
    def build_app(*names):
        return {"kind": "MarketBidder", "objects": [build_config_map(map_name, None) for map_name in names]}

    def strip_workspaces(app_name):
        metadata_patch = {
            "labels": {ownership.OWNER_LABEL: None},
            "annotations": dict.fromkeys(ownership.ANNOTATIONS),
        }
        kcp.create_kubectl().patch_object("workspace", app_name, {"metadata": metadata_patch})
        kcp.create_kubectl(app_name).patch_object("workspace", "app", {"metadata": metadata_patch})

    kept_app, removed_app = f"{name}-kept", f"{name}-removed"
    kcp.declare_apps(project, **{kept_app: build_app("kept", "pruned"), removed_app: build_app()})
    project.up()
    strip_workspaces(removed_app)
    strip_ownership_metadata(kcp.create_kubectl(f"{kept_app}:app"), build_config_map("pruned", "default"))

    kcp.declare_apps(project, **{kept_app: build_app("kept")})
    project.up()

    assert not kcp.create_kubectl().get("workspace", removed_app)
    assert list_config_maps(kcp.create_kubectl(f"{kept_app}:app"), "default") == {"kept"}
    strip_workspaces(kept_app)
    project.destroy()
    assert not kcp.create_kubectl().get("workspace", kept_app)
