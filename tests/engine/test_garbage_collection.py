"""The real garbage collector deletes exactly the dependents that the plan lists, and no data."""

import asyncio
from dataclasses import replace

import pytest

from tenantry.errors import Cause
from tenantry.kube.deletion.guards import KEEP_ANNOTATION
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.objects import RBAC_GROUP, ApiResource
from tenantry.kube.model.operations import DeleteUnowned
from tenantry.kube.model.purge_rule import PurgeRule
from tests.support.engine import (
    assert_outcome,
    build_declaration,
    create_dependent,
    get_actions,
    get_live,
    is_intact,
    list_changes,
    raises_errors,
    set_owners,
)
from tests.support.objects import (
    build_claim,
    build_config_map,
    build_crd,
    build_deployment,
    build_job,
    build_namespace,
    build_object,
    build_pod_template,
    build_widget,
    build_workload,
    wait_until,
)

MANAGE_VERBS = ["get", "list", "watch", "create", "patch", "delete"]


def build_secret(name, namespace, metadata=None):
    return build_object("v1", "Secret", name, namespace, metadata)


def build_cluster_role(name):
    return build_object(f"{RBAC_GROUP}/v1", "ClusterRole", name, rules=[])


def build_volume(name):
    spec = {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadOnlyMany"], "hostPath": {"path": "/unused"}}
    return build_object("v1", "PersistentVolume", name, spec=spec)


def list_dependents(plans):
    """Return the names of the detached dependents, and those of the deleted ones."""
    dependents = [
        dependent for plan in plans.values() for change in plan.changes for dependent in change.dependents
    ]
    detached = {dependent.ref.name for dependent in dependents if dependent.detached_from}
    return detached, {dependent.ref.name for dependent in dependents if not dependent.detached_from}


def test_deleting_a_custom_resource_cascades_to_exactly_the_planned_dependents(engine, hub, name):
    database, other_owner = build_widget(name, "orders", name), build_config_map("other-owner", name)
    declared = build_config_map("declared", name)
    orphaned = build_config_map("orphaned", name, {"annotations": KEEP_ANNOTATION})
    base_objects = [build_crd(name), build_namespace(name), declared, other_owner]
    engine.up(main=[*base_objects, database, orphaned])
    for body in (declared, orphaned):
        set_owners(hub, body, database)
    intermediate = create_dependent(hub, build_config_map("middle", name), database)
    workload = create_dependent(hub, build_workload("StatefulSet", "servers", name), database)
    shared = create_dependent(hub, build_config_map("shared", name), database, other_owner)
    deleted = [
        intermediate,
        workload,
        create_dependent(hub, build_secret("both", name), intermediate, workload),
    ]
    claims = [
        create_dependent(hub, build_claim("direct", name), database),
        create_dependent(hub, build_claim("below-middle", name), intermediate),
        create_dependent(hub, build_claim("below-servers", name), workload),
        create_dependent(hub, build_claim("below-shared", name), shared),
    ]

    plans = engine.plan_sets(main=base_objects)

    detached = {"declared", "orphaned", "direct", "below-middle", "below-servers"}
    assert list_dependents(plans) == (detached, {"middle", "servers", "both"})
    assert get_live(hub, claims[0])["metadata"]["ownerReferences"]
    claims.append(create_dependent(hub, build_claim("after-the-plan", name), intermediate))
    engine.apply_plans(plans)
    assert_outcome(hub, deleted=deleted, intact=[*claims, declared, orphaned, shared])
    assert engine.plan_sets(main=base_objects)["main"].changes == []


def test_a_cascade_excludes_volumes_and_the_namespaces_and_crds_in_use(engine, hub, name, ns):
    owner = build_cluster_role(name)
    engine.up(main=[owner])
    empty, with_claim, with_data = (
        build_namespace(f"{name}-{suffix}") for suffix in ("empty", "claim", "data")
    )
    unused_crd, used_crd = build_crd(f"{name}-unused"), build_crd(name)
    volume = build_volume(name)
    secret = build_secret("secret", ns)
    namespaced_claim = build_claim("namespaced", ns)
    for body in (empty, with_claim, with_data, unused_crd, used_crd, volume, secret, namespaced_claim):
        create_dependent(hub, body, owner)
    hub("wait", "--for=condition=Established", f"crd/{used_crd['metadata']['name']}")
    contents = [
        build_claim("inner", f"{name}-claim"),
        build_config_map("unowned", f"{name}-data"),
        build_widget(name, "w", ns),
    ]
    hub.create(*contents)

    plans = engine.plan_sets(main=[])
    engine.apply_plans(plans)

    deleted = [empty, unused_crd, secret]
    detached = [with_claim, with_data, used_crd, volume, namespaced_claim]
    assert list_dependents(plans) == tuple(
        {body["metadata"]["name"] for body in bodies} for bodies in (detached, deleted)
    )
    assert_outcome(hub, deleted=deleted, intact=[*detached, *contents])


def test_claims_that_their_owner_declares_disposable_are_deleted_with_it(engine, hub, name):
    template = {"metadata": {"name": "data"}, "spec": build_claim("", None)["spec"]}
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    hub.require_version(27, "retention policies for a StatefulSet's claims")
    workload = build_workload("StatefulSet", "servers", name, volumeClaimTemplates=[template], **policy)
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": template["spec"]}}}]
    pod = build_object(
        "v1", "Pod", "pod", name, spec=build_pod_template("pod")["spec"] | {"volumes": volumes}
    )
    kept_namespace, owner = build_namespace(f"{name}-kept"), build_config_map("owner", f"{name}-kept")
    orphaned = build_config_map("orphaned", f"{name}-kept", {"annotations": KEEP_ANNOTATION})
    engine.up(
        main=[
            build_namespace(name),
            workload,
            pod,
            build_deployment("web", name),
            kept_namespace,
            owner,
            orphaned,
        ]
    )
    set_owners(hub, orphaned, owner)
    claims = [build_claim("data-servers-0", name), build_claim("pod-scratch", name)]
    wait_until(
        lambda: all((get_live(hub, claim) or claim)["metadata"].get("ownerReferences") for claim in claims)
    )

    plans = engine.plan_sets(main=[])
    engine.apply_plans(plans)

    assert list_dependents(plans) == ({"orphaned"}, {"data-servers-0", "pod-scratch"})
    actions = get_actions(list_changes(plans))
    assert actions[f"Namespace {name}"] is Action.RETIRE
    assert actions[f"Namespace {name}-kept"] is Action.ORPHAN
    assert_outcome(hub, deleted=[build_namespace(name)], intact=[kept_namespace, orphaned])


def test_replace_delete_unowned_and_purge_operations_detach_claims(engine, hub, ns):
    replaced = build_job("task", ns)
    unowned = build_secret("evicted", ns)
    purged = build_deployment("swept", ns)
    engine.up(main=[replaced])
    hub.create(unowned, purged)
    owners = {"replaced": replaced, "evicted": unowned, "swept": purged}
    claims = [create_dependent(hub, build_claim(key, ns), owner) for key, owner in owners.items()]
    deleted = [
        create_dependent(hub, build_config_map(f"{key}-map", ns), owner) for key, owner in owners.items()
    ]
    unowned_delete = Change.from_live_object(
        DeleteUnowned(), ApiResource("", "v1", "Secret", "secrets", True), get_live(hub, unowned)
    )
    purge_rule = PurgeRule(["Deployment.apps"], ns, keeps_data=True)

    plans = engine.plan_sets(
        main=replace(
            build_declaration([build_job("task", ns, image="task:2")]),
            pre_apply_changes=[unowned_delete],
            purge_rules=[purge_rule],
        )
    )
    engine.apply_plans(plans)

    assert list_dependents(plans) == (set(owners), {f"{key}-map" for key in owners})
    assert_outcome(hub, deleted=deleted, intact=claims)


def test_a_purge_keeps_stateful_set_claims_despite_the_retention_policy(engine, hub, ns):
    hub.require_version(27, "retention policies for a StatefulSet's claims")
    template = {"metadata": {"name": "data"}, "spec": build_claim("", None)["spec"]}
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    hub.create(
        workload := build_workload("StatefulSet", "servers", ns, volumeClaimTemplates=[template], **policy)
    )
    hub("-n", ns, "rollout", "status", "statefulset/servers")

    engine.up(
        main=replace(
            build_declaration([]), purge_rules=[PurgeRule(["StatefulSet.apps"], ns, keeps_data=True)]
        )
    )

    assert_outcome(hub, deleted=[workload], intact=[build_claim("data-servers-0", ns)])


def test_sets_that_are_removed_concurrently_keep_a_claim_owned_by_a_shared_dependent(engine, hub, ns):
    first, second = build_config_map("first", ns), build_config_map("second", ns)
    engine.up(first=[first], second=[second])
    shared = create_dependent(hub, build_config_map("shared", ns), first, second)
    claim = create_dependent(hub, build_claim("data", ns), shared)

    engine.apply_plans(engine.plan_sets(first=replace(build_declaration([]), is_removed=True)))

    assert is_intact(hub, shared)
    assert "ownerReferences" not in get_live(hub, claim)["metadata"]


def test_a_declared_reference_to_a_deleted_owner_is_rejected(engine, hub, ns):
    owner = build_config_map("owner", ns)
    engine.up(main=[owner])
    dependent = build_claim("data", ns)
    reference = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "owner",
        "uid": hub.get_uid("cm", "owner", ns),
    }
    dependent["metadata"]["ownerReferences"] = [reference]
    engine.up(main=[owner, dependent])

    with raises_errors(Cause.INVALID_DECLARATION, f"PersistentVolumeClaim {ns}/data") as errors:
        engine.plan_sets(main=[dependent])

    assert "ConfigMap owner" in errors[0].message


def test_a_claim_survives_an_operator_that_restores_its_reference(engine, proxy, hub, ns):
    owner = build_config_map("owner", ns)
    engine.up(main=[owner])
    claim = create_dependent(hub, build_claim("data", ns), owner)
    workload = create_dependent(hub, build_deployment("servers", ns), owner)

    async def restore_reference(request, forward):
        response = await forward()
        if request.method == "PATCH" and "dryRun" not in request.query and request.path.endswith("/data"):
            await asyncio.to_thread(set_owners, hub, claim, owner)
        return response

    proxy.intercept = restore_reference
    engine.up(main=[])

    assert_outcome(hub, deleted=[owner, workload], intact=[claim])
    assert hub("-n", ns, "get", "replicasets,pods", "-oname") == ""


@pytest.mark.parametrize(
    ("claim_verbs", "reason"),
    [
        (["get"], "persistentvolumeclaims cannot be listed"),
        (["get", "list"], "cannot be patched"),
        (["get", "list", "patch"], "Secret middle, which owns PersistentVolumeClaim"),
    ],
)
def test_missing_permissions_do_not_cause_a_claim_to_be_deleted(engine, proxy, hub, ns, claim_verbs, reason):
    rules = [
        {"apiGroups": ["", "apps"], "resources": ["configmaps", "deployments"], "verbs": MANAGE_VERBS},
        {"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": claim_verbs},
    ]
    binding = {"roleRef": {"kind": "Role", "name": ns}, "subjects": [{"kind": "User", "name": ns}]}
    hub.create(
        build_object(f"{RBAC_GROUP}/v1", "Role", ns, ns, rules=rules),
        build_object(f"{RBAC_GROUP}/v1", "RoleBinding", ns, ns, **binding),
    )
    engine.set_connection(proxy.render_kubeconfig({"token": proxy.token, "as": ns}), "proxied")
    owner = build_config_map("owner", ns)
    stateless = build_deployment("stateless", ns)
    stateful = build_deployment("db", ns)
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "mounted"}}
    stateful["spec"]["template"]["spec"]["volumes"] = [volume]
    engine.up(main=build_declaration([owner, stateless, stateful], wait=False))
    claim_owner = (
        create_dependent(hub, build_secret("middle", ns), owner) if "patch" in claim_verbs else owner
    )
    claims = [
        create_dependent(hub, build_claim("data", ns), claim_owner),
        create_dependent(hub, build_claim("mounted", ns), stateful),
    ]
    wait_until(lambda: len(hub("-n", ns, "get", "pods", "-oname").split()) == 2)

    plans = engine.plan_sets(main=[])
    engine.apply_plans(plans)

    changes = {change.ref.name: change for change in plans["main"].changes}
    assert reason in changes["owner"].orphan_reason
    assert "Secret" in changes["stateless"].unlistable_kinds
    assert_outcome(hub, deleted=[owner, stateless, stateful], intact=claims)
    wait_until(lambda: hub("-n", ns, "get", "pods", "-oname") == "")


def test_the_read_count_is_independent_of_the_number_of_deleted_objects(engine, proxy, ns):
    read_counts = []
    for object_count in (2, 40):
        objects = [build_config_map(f"map-{index}", ns) for index in range(object_count)]
        engine.up(main=objects)
        proxy.requests.clear()
        engine.up(main=objects)
        assert [url.partition("?")[0] for _, url in proxy.requests if "namespaces" in url] == [
            f"/api/v1/namespaces/{ns}/configmaps"
        ]
        proxy.requests.clear()
        engine.up(main=[])
        read_counts.append(sum(method == "GET" for method, _ in proxy.requests))
    assert read_counts[0] == read_counts[1]
