"""A market network on plain Kubernetes."""

import json

import pytest
import yaml

from tests.support.drivers import Kubectl
from tests.support.objects import (
    build_claim,
    build_config_map,
    build_market_crd,
    build_market_object,
    build_namespace,
    build_object,
    wait_until,
)

POLICY_GROUP = "policy.socialweb.computer"
APPLICATION_LABEL = "apps.socialweb.computer/application"
FINALIZER_METADATA = {"finalizers": ["example.com/hold"]}
REMOVE_FINALIZERS_PATCH = {"metadata": {"finalizers": None}}


@pytest.fixture(autouse=True, scope="module")
def market_crds(hub):
    crds = [
        build_market_crd("MarketIdentity", "marketidentities"),
        build_market_crd("Bidder", "bidders"),
        build_market_crd("PolicyEngine", "policyengines", POLICY_GROUP),
        build_market_crd("Pds", "pds", scope="Cluster"),
    ]
    hub("apply", "-f", "-", stdin=yaml.safe_dump_all(crds))
    hub("wait", "--for=condition=Established", *(f"crd/{crd['metadata']['name']}" for crd in crds))


def build_app(kind="MarketBidder", **overrides):
    return {
        "kind": kind,
        "objects": [build_market_object("MarketIdentity", "me"), build_market_object("Bidder", "main")],
        **overrides,
    }


def configure_network(project, name, network_fields=None, **apps):
    project.configure_stack(marketNetworks={name: {"cluster": "hub", "apps": apps, **(network_fields or {})}})


def create_reader_kubectl(hub, namespace, directory):
    """Return a kubectl whose only credential is a token of the reader ServiceAccount in `namespace`."""
    config = json.loads(hub("config", "view", "--minify", "--raw", "-ojson"))
    config["users"][0]["user"] = {"token": hub("-n", namespace, "create", "token", "pds").strip()}
    (directory / namespace).write_text(json.dumps(config))
    return Kubectl("hub", hub.env | {"KUBECONFIG": str(directory / namespace)})


def is_forbidden(kubectl, *arguments):
    return "Forbidden" in kubectl.run(*arguments).stderr


def test_peers_can_read_only_identities_and_lose_access_on_removal(project, hub, name, tmp_path):
    other_network = {"cluster": "hub", "apps": {"a": build_app()}}
    apps = {"c": build_app(), "a": build_app(retain=True), "b": build_app()}
    project.configure_stack(
        marketNetworks={name: {"cluster": "hub", "apps": apps}, f"{name}x": other_network}
    )
    project.up()
    project.assert_no_changes()
    namespace_a, namespace_b = (project.read_outputs()[f"{name}/{key}"]["componentWorkspace"] for key in "ab")
    assert hub.get("namespace", namespace_b)["metadata"]["labels"][APPLICATION_LABEL] == "b"
    hub.create(build_object("v1", "Secret", "keys", namespace_b))
    peer = create_reader_kubectl(hub, namespace_a, tmp_path)
    non_peer = create_reader_kubectl(hub, f"{name}x--a--app", tmp_path)

    assert peer.get("marketidentity", "me", namespace_b)
    assert peer("-n", f"{name}--b", "get", "marketidentities") == ""
    assert is_forbidden(
        peer, "-n", namespace_b, "patch", "marketidentity/me", "--type=merge", "-p", '{"spec": {"x": 1}}'
    )
    assert is_forbidden(peer, "-n", namespace_b, "delete", "marketidentity/me")
    assert is_forbidden(peer, "-n", namespace_b, "get", "secret/keys")
    assert is_forbidden(peer, "-n", namespace_b, "get", "bidders")
    assert is_forbidden(peer, "get", "marketidentities", "--all-namespaces")
    assert is_forbidden(non_peer, "-n", namespace_b, "get", "marketidentity/me")
    subjects = hub.get("rolebinding", "market-network-peers", namespace_b)["subjects"]
    assert [subject["namespace"] for subject in subjects] == [namespace_a, f"{name}--c--app"]

    del apps["a"]
    project.configure_stack(
        marketNetworks={name: {"cluster": "hub", "apps": apps}, f"{name}x": other_network}
    )
    assert f"< orphan Namespace {namespace_a} (it is retained)" in project.up()

    # App a is retained, so its token is still valid: the 403 comes from the revoked RBAC grant.
    assert is_forbidden(peer, "-n", namespace_b, "get", "marketidentity/me")
    assert is_forbidden(
        create_reader_kubectl(hub, namespace_b, tmp_path), "-n", namespace_a, "get", "marketidentity/me"
    )
    assert hub.get("bidder", "main", namespace_a)
    assert "tenantry/" not in str(hub.get("namespace", namespace_a)["metadata"].get("annotations"))
    project.assert_no_changes()

    configure_network(project, name, a=build_app())
    assert (
        f"Namespace {namespace_a} (app a of network {name}) already exists and is not owned by this stack"
        in project.preview(fails=True)
    )


def test_a_removed_app_is_retired_in_order_and_the_preview_lists_its_contents(project, proxy, hub, name):
    configure_network(project, name, gate=build_app("Gateway"), other=build_app("Gateway"))
    project.up()
    app_namespace = f"{name}--gate--app"

    def build_account_namespace(app_name):
        labels = {APPLICATION_LABEL: app_name, "apps.socialweb.computer/root": name}
        labels["apps.socialweb.computer/workspace-type"] = "account"
        return build_object("v1", "Namespace", f"{name}-account-{app_name}", metadata={"labels": labels})

    hub.create(
        build_account_namespace("gate"),
        build_account_namespace("other"),
        build_config_map("repo", f"{name}-account-gate"),
    )
    hub.create(
        build_claim("data", app_namespace),
        build_market_object("PolicyEngine", "theirs", app_namespace, group=POLICY_GROUP),
    )
    configure_network(project, name, other=build_app("Gateway"))

    preview = project.preview()
    for line in ("PersistentVolumeClaim data", "PolicyEngine theirs", "Bidder main", "ConfigMap repo"):
        assert f"holds {line}" in preview
    assert f"- retire Namespace {name}-account-gate (an account of app gate of network {name})" in preview
    proxy.requests.clear()
    project.up()

    written_resources = [url.split("?")[0].split("/")[-2] for _, url in proxy.list_writes()]
    assert sorted(written_resources[:6]) == ["rolebindings"] * 4 + ["roles"] * 2
    assert written_resources[6] == "namespaces"
    assert sorted(written_resources[7:9]) == ["bidders", "policyengines"]
    assert written_resources[9:] == ["namespaces", "namespaces"]
    for deleted_namespace in (app_namespace, f"{name}--gate", f"{name}-account-gate"):
        assert not hub.get("namespace", deleted_namespace)
    assert hub.get("namespace", f"{name}-account-other")["status"]["phase"] == "Active"
    project.assert_no_changes()


@pytest.mark.slow
def test_a_finalizer_timeout_names_the_object_and_blocks_no_other_app(project, hub, name):
    configure_network(project, name, {"retireTimeout": 15}, stuck=build_app(), fine=build_app())
    project.up()
    app_namespace = f"{name}--stuck--app"
    hub.patch_object("bidder", "main", {"metadata": FINALIZER_METADATA}, app_namespace)

    output = project.destroy(fails=True)

    assert (
        f"Bidder {app_namespace}/main is not deleted after 15 s: it waits for finalizer example.com/hold"
        in output
    )
    assert (
        hub.get("bidder", "main", app_namespace)["metadata"]["finalizers"] == FINALIZER_METADATA["finalizers"]
    )
    assert hub.get("namespace", app_namespace)["status"]["phase"] == "Active"
    assert not hub.get("namespace", f"{name}--fine--app")
    assert not hub.get("rolebinding", "market-network-peers", app_namespace)
    hub.patch_object("bidder", "main", REMOVE_FINALIZERS_PATCH, app_namespace)
    project.destroy()
    assert not hub.get("namespace", app_namespace)


def test_stopping_an_app_deletes_only_its_components_including_unowned_ones(project, hub, name, ns):
    configure_network(project, name, a=build_app(), b=build_app())
    project.up()
    app_namespace = f"{name}--a--app"
    hub.create(
        build_market_object("PolicyEngine", "theirs", app_namespace, FINALIZER_METADATA, POLICY_GROUP),
        build_config_map("data", app_namespace),
    )
    hub.create(build_market_object("Bidder", "outside", ns), build_market_object("Pds", name))
    owner = {"apiVersion": "socialweb.computer/v1alpha1", "kind": "Bidder", "name": "main"}
    owned_metadata = {"ownerReferences": [owner | {"uid": hub.get_uid("bidder", "main", app_namespace)}]}
    hub.create(build_object("v1", "ServiceAccount", "between", app_namespace, owned_metadata))
    owner = {"apiVersion": "v1", "kind": "ServiceAccount", "name": "between"}
    claim = build_claim("volume", app_namespace)
    claim["metadata"]["ownerReferences"] = [owner | {"uid": hub.get_uid("sa", "between", app_namespace)}]
    hub.create(claim, build_object("v1", "Secret", "keys", app_namespace, owned_metadata))
    configure_network(project, name, {"retireTimeout": 2}, a=build_app(stopped=True), b=build_app())

    output = project.up(fails=True)
    assert (
        f"~ patch PersistentVolumeClaim {app_namespace}/volume (so that it is not deleted with its owner)"
        in output
    )
    assert "ownerReferences" not in hub.get("pvc", "volume", app_namespace)["metadata"]
    assert "ownerReferences" not in hub.get("secret", "keys", app_namespace)["metadata"]
    assert f"- retire Bidder {app_namespace}/main (a is stopped)" in output
    assert f"PolicyEngine {app_namespace}/theirs is not deleted after 2 s: it waits for finalizer" in output

    configure_network(project, name, a=build_app(stopped=True), b=build_app())
    process = project.start("up", "--yes", "--skip-preview")
    assert any("waiting for PolicyEngine" in line for line in process.stdout)
    hub.create(build_market_object("Bidder", "late", app_namespace))
    hub.patch_object("policyengine", "theirs", REMOVE_FINALIZERS_PATCH, app_namespace)
    process.communicate(timeout=60)
    assert process.returncode == 0

    assert hub("-n", app_namespace, "get", "bidders,policyengines", "-oname") == ""
    for expected_object in (
        ("configmap", "data", app_namespace),
        ("marketidentity", "me", app_namespace),
        ("pds", name),
    ):
        assert hub.get(*expected_object)
    assert hub.get("bidder", "outside", ns)
    assert hub.get("bidder", "main", f"{name}--b--app")
    project.assert_no_changes()

    configure_network(project, name, a=build_app(), b=build_app())
    assert f"+ create Bidder {app_namespace}/main" in project.up()


def test_a_protected_app_survives_removal_and_destroy(project, hub, name):
    configure_network(project, name, a=build_app(protect=True), b=build_app())
    project.up()
    configure_network(project, name, b=build_app())
    assert f"app a of network {name} is protected" in project.up(fails=True)
    project.configure_stack()
    assert f"app a of network {name} is protected" in project.up(fails=True)
    assert "protect" in project.destroy(fails=True)
    assert hub.get("bidder", "main", f"{name}--b--app")
    hub("annotate", "namespace", f"{name}--a--app", "tenantry/on-removal-")
    hub("annotate", "--overwrite", "namespace", f"{name}--a", "tenantry/on-removal=delete")
    configure_network(project, name, b=build_app())
    assert "retire Namespace" not in (output := project.preview())
    assert f"< orphan Bidder {name}--a--app/main" in output

    configure_network(project, name, a=build_app(), b=build_app())
    project.up()
    configure_network(project, name, b=build_app())
    assert f"- retire Namespace {name}--a--app" in project.preview()


def test_an_unowned_workspace_is_neither_adopted_nor_deleted(project, hub, name):
    hub.create(build_namespace(f"{name}--a"), build_market_object("Bidder", "theirs", f"{name}--a"))
    configure_network(project, name, a=build_app(stopped=True))
    assert "already exists and is not owned by this stack" in project.up(fails=True)
    assert hub.get("bidder", "theirs", f"{name}--a")

    configure_network(project, name, b=build_app())
    project.up()
    old_metadata = hub.get("namespace", f"{name}--b")["metadata"]
    hub("delete", "namespace", old_metadata["name"])
    ownership_metadata = {key: old_metadata[key] for key in ("labels", "annotations")}
    hub.create(
        build_object("v1", "Namespace", old_metadata["name"], metadata=ownership_metadata),
        build_market_object("Bidder", "theirs", old_metadata["name"]),
    )
    project.destroy()
    assert hub.get("bidder", "theirs", old_metadata["name"])
    assert not hub.get("namespace", f"{name}--b--app")


def test_a_network_keeps_its_workspaces_under_a_new_key(project, proxy, hub, name):
    configure_network(project, name, a=build_app())
    project.up()
    configure_network(project, "renamed", a=build_app())
    assert f"Add `name: {name}` to keep them" in project.up(fails=True)
    configure_network(project, "renamed", {"name": name}, a=build_app())
    proxy.requests.clear()
    project.up()
    assert not proxy.list_writes()

    hub.create(build_claim("ledger", f"{name}--a--app"))
    configure_network(project, name, b=build_app())
    assert "would delete PersistentVolumeClaim ledger. Restore the key" in project.up(fails=True)
    assert not proxy.list_writes()


def test_objects_outside_the_app_workspace_are_rejected(project, name):
    objects = [
        build_config_map("elsewhere", "kube-system"),
        build_market_object("Pds", "wide"),
        build_config_map("fine", "default"),
    ]
    configure_network(project, name, a=build_app(objects=objects))
    output = project.preview(fails=True)
    assert "2 errors" in output
    assert f"Pds wide (marketNetworks.{name}.apps.a.objects[1]) would be outside Namespace" in output


def test_a_network_can_use_crds_that_the_same_run_creates(project, hub, name, tmp_path):
    group = f"{name}.example.com"
    files = [
        project.write_manifest(
            "apis.yaml", *(build_market_crd(kind, f"{kind.lower()}s", group) for kind in ("Card", "Engine"))
        )
    ]
    objects = [build_market_object(kind, "one", group=group) for kind in ("Card", "Engine")]
    network = {
        "cluster": "hub",
        "reservedNames": ["admin*"],
        "reader": "pds",
        "peerRead": [{"apiGroup": group, "resources": ["cards"]}],
        "componentKinds": [f"Engine.{group}"],
        "labels": {"team": "x"},
        "apps": {"bob": {"kind": "Shop", "objects": objects}, "dev": {"kind": "Shop", "objects": objects}},
    }
    network["apps"]["dev"]["stopped"] = True
    project.configure_stack(
        manifests={"apis": {"clusters": ["hub"], "files": files}}, marketNetworks={name: network}
    )
    project.up()

    bob_namespace, dev_namespace = f"{name}--bob--app", f"{name}--dev--app"
    assert wait_until(
        lambda: create_reader_kubectl(hub, bob_namespace, tmp_path).get(
            f"cards.{group}", "one", dev_namespace
        )
    )
    assert hub.get(f"engines.{group}", "one", bob_namespace)
    assert not hub.get(f"engines.{group}", "one", dev_namespace)
    assert hub.get("namespace", dev_namespace)["metadata"]["labels"]["team"] == "x"
    project.configure_stack()
    output = project.up()
    assert f"- retire CustomResourceDefinition cards.{group}" in output
    assert "orphan" not in output
    assert not hub.get("crd", f"cards.{group}")


def test_the_preview_of_adding_an_app_to_a_large_network_is_short(project, name):
    apps = {f"app-{index}": {"kind": "MarketBidder"} for index in range(30)}
    configure_network(project, name, **apps)
    project.up()
    configure_network(project, name, **apps, **{"app-2a": {"kind": "MarketBidder"}})
    assert len(project.preview().splitlines()) < 55, project.preview()


def test_a_removed_app_loses_access_even_if_another_app_fails(project, hub, name):
    configure_network(project, name, a=build_app(), b=build_app(), c=build_app())
    project.up()
    hub.patch_object("bidder", "main", {"metadata": FINALIZER_METADATA}, f"{name}--b--app")
    hub("delete", "namespace", f"{name}--b--app", "--wait=false")
    configure_network(project, name, {"readyTimeout": 1}, b=build_app(), c=build_app())
    project.up(fails=True)
    subjects = hub.get("rolebinding", "market-network-peers", f"{name}--c--app")["subjects"]
    assert [subject["namespace"] for subject in subjects] == [f"{name}--b--app"]

    configure_network(project, name, b=build_app(files=["typo.yaml"]))
    assert "is removed" not in project.preview(fails=True)
