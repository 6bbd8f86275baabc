"""In a set that spans tenants' namespaces, an error's `ref` decides what is pruned, not its message."""

import asyncio

import pytest
from aiohttp import web

from tenantry.errors import Cause, ObjectError
from tenantry.kube.apply.executor import apply_changes
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.model.declaration import ApplyOptions, Declaration, DeclaredObject, InventoryRecord
from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.plan.planner import plan_object_sets
from tenantry.kube.status.partial_failure import drop_deleted_namespace_errors
from tests.support.objects import build_config_map


def run_with_client(proxy, operation):
    async def connect_and_run():
        async with Client(Connection("hub", "proxied", proxy.render_kubeconfig())) as client:
            return await operation(client)

    return asyncio.run(connect_and_run())


def apply_config_maps(proxy, owner, config_map_name, namespaces):
    """Make one ConfigMap in each of `namespaces` the only objects of `owner`, and return the errors."""
    objects = [
        DeclaredObject(build_config_map(config_map_name, name), "test", ApplyOptions()) for name in namespaces
    ]
    record = InventoryRecord(owner, frozenset({("", "ConfigMap")}), frozenset(namespaces))

    async def plan_and_apply(client):
        sets = {"main": (Declaration(objects, isolate_namespace_errors=True), record)}
        plans = await plan_object_sets(client, await discover_resources(client), sets, preview=False)
        return await apply_changes(
            client, owner, plans["main"].changes, lambda _status: None, isolate_namespace_errors=True
        )

    return run_with_client(proxy, plan_and_apply).errors


@pytest.mark.parametrize("mentioned_suffix", ["healthy", "missing"])
def test_an_error_that_mentions_another_namespace_blocks_pruning_only_in_its_own(
    hub_proxy, hub, name, monkeypatch, mentioned_suffix
):
    failing, healthy = namespaces = [f"{name}-failing", f"{name}-healthy"]
    for namespace in namespaces:
        hub("create", "namespace", namespace)
    assert apply_config_maps(hub_proxy, name, "old", namespaces) == []

    async def reject_write(request, forward):
        is_write = request.method == "PATCH" and "dryRun" not in request.query
        if is_write and f"/namespaces/{failing}/" in request.path:
            return web.json_response({"message": "denied"}, status=403)
        return await forward()

    hub_proxy.intercept = reject_write
    mentioned_object = f"ConfigMap {name}-{mentioned_suffix}/other"
    monkeypatch.setattr(ObjectRef, "__str__", lambda _ref: mentioned_object)
    [error] = apply_config_maps(hub_proxy, name, "new", namespaces)

    assert error.message.startswith(mentioned_object)
    assert error.ref == ObjectRef("", "ConfigMap", failing, "new")
    assert (error.cluster, error.cause) == ("hub", Cause.WRITE_FAILED)
    assert hub.get("configmap", "old", failing)
    assert not hub.get("configmap", "old", healthy)
    assert hub.get("configmap", "new", healthy)


def test_only_the_errors_of_deleted_namespaces_are_dropped(hub_proxy, ns):
    def build_error(namespace, mentioned_namespace):
        ref = ObjectRef("", "Thing", namespace, "a")
        return ObjectError("hub", ref, Cause.WRITE_FAILED, f"Thing {mentioned_namespace}/a")

    deleted = f"{ns}-deleted"
    in_existing, _, cluster_scoped = errors = [
        build_error(ns, deleted),
        build_error(deleted, ns),
        build_error("", deleted),
    ]
    remaining = run_with_client(hub_proxy, lambda client: drop_deleted_namespace_errors(client, errors))
    assert set(remaining) == {in_existing, cluster_scoped}
