"""A market network on kcp: on `FakeKcp`, or on a real kcp if TENANTRY_TEST_KCP is a kubeconfig path.

That kubeconfig's current context must have a user in `system:masters`, and point to a workspace in which the
tests may create child workspaces.
"""

import copy
import json
import os
from pathlib import Path

import pytest

from tests.support.drivers import ROOT, Kubectl
from tests.support.fake_kcp import OWNER_ANNOTATION, FakeKcp
from tests.support.objects import (
    build_config_map,
    build_market_crd,
    build_market_object,
    build_object,
    wait_until,
)

REAL_KCP_KUBECONFIG = os.environ.get("TENANTRY_TEST_KCP")
KCP_CRD_DIRECTORY = ROOT.parent / "shared/data/kcp"
requires_fake_kcp = pytest.mark.skipif(
    bool(REAL_KCP_KUBECONFIG), reason="fault injection requires the fake kcp"
)
pytestmark = pytest.mark.xdist_group("kcp")


class Kcp:
    def __init__(self, config, env, directory, fake=None):
        self.config, self.env, self.directory, self.fake = config, env, directory, fake
        self.context = config["contexts"][0]["name"]

    def write_kubeconfig(self, path="", token=None):
        config = copy.deepcopy(self.config)
        config["clusters"][0]["cluster"]["server"] += f":{path}" if path else ""
        if token:
            config["users"][0]["user"] = {"token": token}
        kubeconfig_file = self.directory / f"{path.replace(':', '.')}-{hash(token)}.json"
        kubeconfig_file.write_text(json.dumps(config))
        return str(kubeconfig_file)

    def create_kubectl(self, path="", token=None):
        cache_directory = str(self.directory / os.urandom(4).hex())
        return Kubectl(
            self.context,
            self.env | {"KUBECONFIG": self.write_kubeconfig(path, token), "KUBECACHEDIR": cache_directory},
        )

    def declare_apps(self, project, network_fields=None, **apps):
        project.clusters = {"kcp": {"context": self.context, "kubeconfig": self.write_kubeconfig()}}
        project.configure_stack(
            marketNetworks={"market": {"cluster": "kcp", "apps": apps, **(network_fields or {})}}
        )


@pytest.fixture(scope="module")
def kcp(sandbox, env, tmp_path_factory):
    directory = tmp_path_factory.mktemp("kcp")
    if REAL_KCP_KUBECONFIG:
        kubectl = Kubectl("", env | {"KUBECONFIG": str(Path(REAL_KCP_KUBECONFIG).resolve())})
        yield Kcp(json.loads(kubectl("config", "view", "--minify", "--flatten", "-ojson")), env, directory)
        return
    if not KCP_CRD_DIRECTORY.is_dir():
        pytest.skip("kcp's CRDs are not in ../shared/data/kcp")
    fake = FakeKcp(sandbox, KCP_CRD_DIRECTORY)
    yield Kcp(fake.build_kubeconfig(), env, directory, fake)
    fake.close()


def build_app(kind="MarketBidder", **overrides):
    crds = [
        build_market_crd("MarketIdentity", "marketidentities", scope="Cluster"),
        build_market_crd("Bidder", "bidders"),
    ]
    objects = [
        *crds,
        build_market_crd("Pds", "pds", scope="Cluster"),
        build_market_object("MarketIdentity", "me"),
        build_market_object("Bidder", "main"),
    ]
    return {"kind": kind, "objects": objects, **overrides}


def build_workspace(name, workspace_type="universal", **labels):
    metadata = {"labels": labels, "annotations": {OWNER_ANNOTATION: '{"username": "someone"}'}}
    spec = {"type": {"name": workspace_type, "path": "root"}}
    return build_object("tenancy.kcp.io/v1alpha1", "Workspace", name, metadata=metadata, spec=spec)


def create_ready_workspace(kubectl, body):
    kubectl.create(body)
    wait_until(
        lambda: kubectl.get("workspace", body["metadata"]["name"]).get("status", {}).get("phase") == "Ready"
    )


def list_peer_subjects(kcp, path):
    return [
        subject["name"]
        for subject in kcp.create_kubectl(path)
        .get("clusterrolebinding", "market-network-peers")
        .get("subjects", [])
    ]


@pytest.mark.slow
def test_the_lifecycle_of_a_network(project, kcp, name):
    app_a, app_b = f"{name}-a", f"{name}-b"
    kcp.declare_apps(project, **{app_a: build_app(), app_b: build_app()})
    assert f"{app_a}, {app_b}, app in {app_a}, app in {app_b}" in project.preview()
    assert not kcp.create_kubectl().get("workspace", app_a)
    project.up()

    outer_workspace, inner_workspace = (
        kcp.create_kubectl().get("workspace", app_a),
        kcp.create_kubectl(app_a).get("workspace", "app"),
    )
    assert outer_workspace["spec"]["type"] == {"name": "universal", "path": "root"}
    assert outer_workspace["metadata"]["labels"]["apps.socialweb.computer/application"] == app_a
    assert json.loads(outer_workspace["metadata"]["annotations"][OWNER_ANNOTATION]) == {
        "username": "shard-admin"
    }
    app_outputs = project.read_outputs()[f"market/{app_a}"]
    assert (app_outputs["clusterId"], app_outputs["url"]) == (
        inner_workspace["spec"]["cluster"],
        inner_workspace["spec"]["URL"],
    )
    assert app_outputs["componentWorkspace"] == f"{app_outputs['workspace']}:app"
    assert app_outputs["workspace"].endswith(f":{app_a}")
    assert (
        list_peer_subjects(kcp, app_b)
        == list_peer_subjects(kcp, f"{app_b}:app")
        == [f"system:kcp:serviceaccount:{app_outputs['clusterId']}:default:pds"]
    )
    project.assert_no_changes()
    project.run_pulumi("refresh", "--yes", "--expect-no-changes")

    reader = kcp.create_kubectl(
        f"{app_b}:app", kcp.create_kubectl(f"{app_a}:app")("create", "token", "pds").strip()
    )
    assert reader.get("marketidentity", "me")
    assert "Forbidden" in reader.run("delete", "marketidentity", "me").stderr
    assert "Forbidden" in reader.run("get", "secrets").stderr

    # A recreated workspace has a new logical cluster ID.
    kcp.create_kubectl(app_a)("delete", "workspace", "app")
    assert f"<id of {app_a}:app>" in (preview := project.preview())
    assert "adopt" not in preview
    project.up()
    new_id = kcp.create_kubectl(app_a).get("workspace", "app")["spec"]["cluster"]
    assert new_id != app_outputs["clusterId"]
    assert list_peer_subjects(kcp, f"{app_b}:app") == [f"system:kcp:serviceaccount:{new_id}:default:pds"]
    assert project.read_outputs()[f"market/{app_a}"]["clusterId"] == new_id

    kcp.create_kubectl(f"{app_a}:app").create(
        build_market_object("Pds", "theirs"), build_config_map("data", "default")
    )
    kcp.declare_apps(project, **{app_a: build_app(stopped=True, retain=True), app_b: build_app()})
    assert f"- retire Pds theirs in {app_a}:app ({app_a} is stopped)" in project.up()
    assert kcp.create_kubectl(f"{app_a}:app")("get", "pds,bidders", "-A", "-oname") == ""
    assert kcp.create_kubectl(f"{app_a}:app").get("configmap", "data")
    assert json.loads(
        kcp.create_kubectl().get("workspace", app_a)["metadata"]["annotations"][OWNER_ANNOTATION]
    ) == {"username": "shard-admin"}
    project.assert_no_changes()

    reader = kcp.create_kubectl(
        f"{app_b}:app", kcp.create_kubectl(f"{app_a}:app")("create", "token", "pds").strip()
    )
    assert reader.get("marketidentity", "me")
    kcp.declare_apps(project, **{app_b: build_app()})
    assert f"< orphan Workspace {app_a} (it is retained)" in project.up()
    assert "Forbidden" in reader.run("get", "marketidentity", "me").stderr
    assert not kcp.create_kubectl(f"{app_a}:app").get("clusterrolebinding", "market-network-peers")
    assert "tenantry/owner" not in kcp.create_kubectl(f"{app_a}:app").get("marketidentity", "me")[
        "metadata"
    ].get("labels", {})
    project.assert_no_changes()

    kcp.declare_apps(project, **{app_a: build_app(), app_b: build_app()})
    assert (
        f"Workspace {app_a} (app {app_a} of network market) already exists and is not owned by this stack"
        in project.up(fails=True)
    )
    project.destroy()
    assert not kcp.create_kubectl().get("workspace", app_b)
    assert kcp.create_kubectl(f"{app_a}:app").get("configmap", "data")
    kcp.create_kubectl()("delete", "workspace", app_a)


@requires_fake_kcp
@pytest.mark.slow
def test_a_gateway_is_retired_in_order_and_a_delete_timeout_names_the_finalizer(project, kcp, name):
    other_app, account_workspace, unrelated_workspace = f"{name}-other", f"{name}-account", f"{name}-foreign"
    kcp.declare_apps(project, **{name: build_app("Gateway"), other_app: {"kind": "MarketBidder"}})
    project.up()
    labels = {"apps.socialweb.computer/application": name, "apps.socialweb.computer/root": "market"}
    create_ready_workspace(kcp.create_kubectl(), build_workspace(account_workspace, "account", **labels))
    create_ready_workspace(kcp.create_kubectl(), build_workspace(unrelated_workspace, "account"))
    kcp.create_kubectl(f"{name}:app").create(
        build_config_map("held", "default", {"finalizers": ["example.com/hold"]})
    )
    kcp.declare_apps(project, {"retireTimeout": 8}, **{other_app: {"kind": "MarketBidder"}})
    kcp.fake.requests.clear()

    output = project.up(fails=True)

    assert "holds ConfigMap default/held" in output
    assert f"in workspace {name}, Workspace app is not deleted after 8 s" in output
    assert "example.com/hold" in output.partition("is not deleted after")[2]
    writes = [
        (method, url.split("?")[0].split("/")[-1])
        for method, _, url in kcp.fake.requests
        if method != "GET" and "dryRun" not in url
    ]
    assert writes == [
        *[("PATCH", "market-network-peers")] * 2,
        *[("DELETE", "market-network-peers")] * 2,
        *(("DELETE", object_name) for object_name in (account_workspace, "main", "app")),
    ]
    kcp.create_kubectl(f"{name}:app").patch_object("configmap", "held", {"metadata": {"finalizers": None}})
    project.up()
    assert not kcp.create_kubectl().get("workspace", name)
    project.destroy()
    assert kcp.create_kubectl()("get", "workspaces", "-oname").split() == [
        f"workspace.tenancy.kcp.io/{unrelated_workspace}"
    ]
    kcp.create_kubectl()("delete", "workspace", unrelated_workspace)


@requires_fake_kcp
def test_an_unready_workspace_is_awaited_and_never_treated_as_empty(project, kcp, name):
    # Leave the fake with an idle API server, so that startup time does not count against `readyTimeout`.
    create_ready_workspace(kcp.create_kubectl(), build_workspace(f"{name}-warm"))
    kcp.create_kubectl()("delete", "workspace", f"{name}-warm")
    kcp.fake.never_initialized.add(f"root:{name}")
    kcp.declare_apps(project, {"readyTimeout": 4}, **{name: {"kind": "MarketBidder"}})
    output = project.up(fails=True)
    assert (
        f"Workspace {name} is not ready after 4 s: its phase is Initializing, with initializers system:api"
        in output
    )

    kcp.fake.never_initialized.clear()
    kcp.declare_apps(project, **{name: {"kind": "MarketBidder"}})
    project.up()
    reader_uid = kcp.create_kubectl(f"{name}:app").get_uid("serviceaccount", "pds")

    kcp.fake.unavailable.add(f"root:{name}:app")
    wait_until(lambda: kcp.create_kubectl(name).get("workspace", "app")["status"]["phase"] == "Unavailable")
    preview = project.preview()
    assert f"… await Workspace app in {name} (its phase is Unavailable" in preview
    assert "+ create" not in preview
    assert "Workspace app is Unavailable, so the ownership of its contents" in project.destroy(fails=True)
    kcp.fake.unavailable.clear()
    project.up()
    assert kcp.create_kubectl(f"{name}:app").get_uid("serviceaccount", "pds") == reader_uid
    project.destroy()


def test_a_workspace_with_an_unowned_child_is_orphaned(project, kcp, name):
    kcp.declare_apps(project, **{name: {"kind": "MarketBidder"}})
    project.up()
    kcp.create_kubectl(name)("delete", "workspace", "app")
    create_ready_workspace(kcp.create_kubectl(name), build_workspace("app"))
    assert "Workspace app (app " in project.up(fails=True)
    assert f"< orphan Workspace {name} (its Workspace app is not owned by this stack)" in project.destroy()
    assert kcp.create_kubectl(name).get("workspace", "app")
    kcp.create_kubectl()("delete", "workspace", name)


@requires_fake_kcp
@pytest.mark.parametrize("status_code", [403, 404])
def test_a_workspace_access_error_is_classified_by_querying_the_parent(project, kcp, name, status_code):
    kcp.declare_apps(project, **{name: {"kind": "MarketBidder"}})
    project.up()
    kcp.fake.rejections[f"root:{name}:app"] = status_code, None
    output = project.preview(fails=True)
    assert f"cluster kcp, workspace {name}:app: workspace access" in output
    assert ("Check the permissions" in output) == (status_code == 403)

    kcp.fake.rejections[f"root:{name}:app"] = (
        status_code,
        lambda: kcp.create_kubectl(name)("delete", "workspace", "app"),
    )
    assert f"workspace {name}:app is not accessible: it has been deleted" in project.preview(fails=True)
    kcp.fake.rejections.clear()
    project.destroy()
    assert not kcp.create_kubectl().get("workspace", name)


@requires_fake_kcp
@pytest.mark.slow
def test_a_removed_app_loses_access_even_if_another_workspace_is_unavailable(project, kcp, name):
    removed_app, unavailable_app, healthy_app = (f"{name}-{key}" for key in ("gone", "down", "fine"))
    app_spec = {"kind": "MarketBidder"}
    kcp.declare_apps(project, **dict.fromkeys((removed_app, unavailable_app, healthy_app), app_spec))
    project.up()
    removed_cluster_id = project.read_outputs()[f"market/{removed_app}"]["clusterId"]
    kcp.fake.unavailable.add(f"root:{unavailable_app}")
    wait_until(
        lambda: kcp.create_kubectl().get("workspace", unavailable_app)["status"]["phase"] == "Unavailable"
    )
    kcp.declare_apps(project, {"readyTimeout": 1}, **dict.fromkeys((unavailable_app, healthy_app), app_spec))
    project.up(fails=True)
    assert removed_cluster_id not in str(list_peer_subjects(kcp, f"{healthy_app}:app"))
    kcp.fake.unavailable.clear()
    wait_until(lambda: kcp.create_kubectl().get("workspace", unavailable_app)["status"]["phase"] == "Ready")
    project.up()
    assert len(list_peer_subjects(kcp, f"{healthy_app}:app")) == 1
    project.destroy()
