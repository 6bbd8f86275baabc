"""Drives the engine in-process against a real API server, and keeps the state that Pulumi would."""

import asyncio
import json
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest

from components.framework.apply_spec import ApplySpec
from components.framework.sources import load_inline_objects
from tenantry.errors import TenantryError
from tenantry.kube.apply.reclaim import reclaim_recorded_objects
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.engine.apply_workspaces import apply_payload
from tenantry.kube.engine.last_applied import filter_declared_entries
from tenantry.kube.engine.payload import ApplyPayload, decode_payload, encode_payload
from tenantry.kube.engine.plan_workspaces import plan_cluster
from tenantry.kube.model.change import Action
from tenantry.kube.model.declaration import Declaration, DeclaredObject, InventoryRecord
from tenantry.kube.model.objects import format_group_kind
from tenantry.state.encoding import decode_value, encode_value
from tenantry.state.parser import StoredComponent
from tenantry.state.records import InventoryEntry, SetResult
from tenantry.update.destroy import destroy_components
from tests.support.objects import wait_until

CLUSTER = "hub"
CONFIG_PATH = "manifests.main"
TIMEOUT_SECONDS = 60


class Engine:
    """One stack on one cluster. `records` is its state, by set name.

    Each keyword argument of `plan_sets`, `preview` and `up` is a set: a Declaration or a list of objects.
    """

    def __init__(self, kubeconfig, context, owner_prefix):
        self.owner_prefix, self.records = owner_prefix, {}
        self.set_connection(kubeconfig, context)

    def set_connection(self, kubeconfig, context):
        """Use `context` of `kubeconfig`, a path or a YAML string, for all later operations."""
        self.connection = Connection(CLUSTER, context, kubeconfig)

    def plan_sets(self, **sets):
        """Return the plan of each set, for `apply_plans`."""
        return self._build_plans(sets, preview=True)

    def preview(self, **sets):
        """Return the changes that `pulumi preview` would print."""
        return list_changes(self.plan_sets(**sets))

    def up(self, **sets):
        """Plan and apply as `pulumi up --skip-preview` does, and return the planned changes."""
        plans = self._build_plans(sets, preview=False)
        self.apply_plans(plans)
        return list_changes(plans)

    def apply_plans(self, plans, *, save_state=True):
        """Apply `plans`, and return the ORPHAN changes that were applied.

        As in Pulumi, the kinds and namespaces are recorded before the first write, and the applied objects
        only after a success. With `save_state=False` those are not recorded, as after a kill.
        """
        orphaned = []
        for name, plan in plans.items():
            scope = {"kinds": frozenset(plan.kinds), "namespaces": frozenset(plan.namespaces)}
            record = self.records[name] = replace(self.records[name], **scope)
            payload = decode_payload(
                decode_value(encode_value(encode_payload(ApplyPayload.from_plan(plan)))), ApplyPayload
            )
            result = self.run_with_client(
                partial(apply_payload, record=record, payload=payload, progress=_discard_progress)
            )
            orphaned += result.orphaned
            if save_state:
                entries = {**record.last_applied, **result.last_applied}
                last_applied = filter_declared_entries(entries, plan.objects.values(), plan.workspace_objects)
                self.records[name] = replace(record, last_applied=last_applied)
        return orphaned

    def destroy(self, timeout=TIMEOUT_SECONDS):
        """Delete all sets as the Scheduler and then the StackInventory do, and return the ORPHAN changes."""
        components = []
        for name, record in self.records.items():
            self.run_with_client(
                partial(
                    reclaim_recorded_objects,
                    owner=record.owner,
                    last_applied=record.last_applied,
                    progress=_discard_progress,
                )
            )
            self.records[name] = replace(record, last_applied={})
            kinds = list(map(format_group_kind, record.kinds))
            entry = InventoryEntry(
                record.owner, name, CLUSTER, kinds, list(record.namespaces), timeout, {name: []}
            )
            components.append(StoredComponent(entry, self.connection, [], SetResult()))

        async def destroy_with_client(client):
            return await destroy_components(
                components, [], lambda _: asyncio.sleep(0, client), _discard_progress, _discard_progress
            )

        orphaned = self.run_with_client(destroy_with_client)
        self.records.clear()
        return orphaned

    def _build_plans(self, sets, *, preview):
        inputs = {}
        for name, declaration in sets.items():
            record = self.records.setdefault(name, InventoryRecord(f"{self.owner_prefix}-{name}"))
            inputs[name] = (
                build_declaration(declaration) if isinstance(declaration, list) else declaration,
                record,
            )

        async def plan_with_client(client):
            return await plan_cluster(client, await discover_resources(client), inputs, preview=preview)

        return self.run_with_client(plan_with_client)

    def run_with_client(self, operation):
        async def open_and_run():
            async with Client(self.connection) as client:
                return await operation(client)

        return asyncio.run(open_and_run())


def _discard_progress(_status):
    pass


def build_declaration(objects, **settings):
    """Build the Declaration of a manifest set with inline `objects` and the stack file keys `settings`."""
    spec = ApplySpec.model_validate({"timeout": TIMEOUT_SECONDS} | settings)
    options = spec.build_apply_options(CONFIG_PATH, "default")
    declared = [
        DeclaredObject(body, origin, options) for body, origin in load_inline_objects(objects, CONFIG_PATH)
    ]
    return Declaration(declared, timeout=spec.timeout)


def list_changes(plans):
    return [change for plan in plans.values() for change in plan.changes]


def get_actions(changes):
    """Return the action for each object, by `Kind namespace/name`. A RECLAIM precedes another action."""
    pairs = [(str(change.ref), change.action) for change in changes if change.action is not Action.RECLAIM]
    actions = dict(pairs)
    assert len(actions) == len(pairs), pairs
    return actions


def get_change(changes, ref):
    """Return the only change of the object `ref`, given as `Kind namespace/name`."""
    [change] = (change for change in changes if str(change.ref) == ref)
    return change


def get_field_diffs(change):
    """Return the old and the new value of each changed field, as JSON strings, by path."""
    return {field.path: (field.old, field.new) for field in change.fields}


@contextmanager
def raises_errors(cause, *refs):
    """Assert that the block raises an ObjectError with `cause` for each of `refs`, and for no other object.

    Yield a list that, after the block, has those errors in the order of `refs`.
    """
    errors = []
    with pytest.raises(TenantryError) as raised:
        yield errors
    object_errors = raised.value.list_object_errors()
    actual = {(error.cluster, str(error.ref), error.cause) for error in object_errors}
    assert actual == {(CLUSTER, ref, cause) for ref in refs}, str(raised.value)
    errors += sorted(object_errors, key=lambda error: refs.index(str(error.ref)))


def list_config_maps(kubectl, namespace_name):
    """Return the names of the ConfigMaps in a namespace, except the one that Kubernetes creates."""
    names = kubectl("-n", namespace_name, "get", "configmaps", "-oname").replace("configmap/", "").split()
    return set(names) - {"kube-root-ca.crt"}


def get_live(kubectl, body):
    group = body["apiVersion"].rpartition("/")[0]
    resource = f"{body['kind']}.{group}".rstrip(".")
    return kubectl.get(resource, body["metadata"]["name"], body["metadata"].get("namespace", "default"))


def is_intact(kubectl, body):
    live = get_live(kubectl, body)
    return bool(live) and "deletionTimestamp" not in live["metadata"]


def assert_outcome(kubectl, *, deleted, intact):
    """Wait until the objects `deleted` are deleted, then assert that none of `intact` is."""
    wait_until(lambda: not any(get_live(kubectl, body) for body in deleted))
    assert [body["metadata"]["name"] for body in intact if not is_intact(kubectl, body)] == []


def build_references(kubectl, *owners):
    return [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"]}
        | {"uid": get_live(kubectl, owner)["metadata"]["uid"]}
        for owner in owners
    ]


def create_dependent(kubectl, body, *owners):
    metadata = body["metadata"] | {"ownerReferences": build_references(kubectl, *owners)}
    kubectl.create(body | {"metadata": metadata})
    return body


def set_owners(kubectl, body, *owners):
    patch = {"metadata": {"ownerReferences": build_references(kubectl, *owners)}}
    kubectl.patch_object(
        body["kind"], body["metadata"]["name"], patch, body["metadata"].get("namespace", "default")
    )


def strip_ownership_metadata(kubectl, body):
    """Run `kubectl replace` with `body`, which keeps the UID and removes the ownership metadata."""
    kubectl("replace", "-f", "-", stdin=json.dumps(body))
