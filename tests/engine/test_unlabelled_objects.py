"""A set owns an object by its recorded UID, even after the ownership metadata has been removed."""

from dataclasses import replace

from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action
from tenantry.kube.model.declaration import ApplyOptions, DeclaredObject
from tenantry.kube.model.deletion_policy import DeletionPolicy, TeardownSpec
from tenantry.kube.model.objects import RBAC_GROUP
from tests.support.engine import (
    Engine,
    build_declaration,
    get_live,
    is_intact,
    list_config_maps,
    strip_ownership_metadata,
)
from tests.support.objects import build_claim, build_config_map, build_namespace, build_object

STRIPPING_PATCHES = {
    "no-label": {"labels": None},
    "no-annotation": {"annotations": None},
    "no-label-or-annotation": {"labels": None, "annotations": None},
    "no-managed-fields": {"managedFields": [{}]},
    "nothing": {"labels": None, "annotations": None, "managedFields": [{}]},
}


def declare_verbatim(*objects):
    """Declare `objects` with their deletion policy annotations, which `build_declaration` would remove."""
    return replace(
        build_declaration([]),
        objects=[DeclaredObject(body, "test", ApplyOptions(wait=False)) for body in objects],
    )


def test_only_the_object_with_the_recorded_uid_is_retired(engine, env, hub, ns):
    replaced_names = ["recreated", "adopted", "adopted-after-the-plan", "moved"]
    engine.up(
        main=[
            *(build_config_map(name, ns) for name in [*STRIPPING_PATCHES, *replaced_names]),
            build_claim("data", ns),
        ]
    )
    for name, metadata in STRIPPING_PATCHES.items():
        hub.patch_object("configmap", name, {"metadata": metadata}, ns)
    hub.patch_object("pvc", "data", {"metadata": STRIPPING_PATCHES["no-label-or-annotation"]}, ns)
    for name in replaced_names:
        strip_ownership_metadata(hub, build_config_map(name, ns))
    hub("-n", ns, "delete", "configmap", "recreated")
    hub.create(build_config_map("recreated", ns))
    other_stack = Engine(env["KUBECONFIG"], "hub", f"{ns}-other")
    other_stack.up(first=build_declaration([build_config_map("adopted", ns)], adopt=True))
    moved_uid = hub.get_uid("configmap", "moved", ns)

    plans = engine.plan_sets(main=[], second=[build_config_map("moved", ns)])
    other_stack.up(second=build_declaration([build_config_map("adopted-after-the-plan", ns)], adopt=True))
    engine.apply_plans(plans)

    retired = {change.ref.name for change in plans["main"].changes if change.action is Action.RETIRE}
    assert retired == {*STRIPPING_PATCHES, "adopted-after-the-plan"}
    assert list_config_maps(hub, ns) == set(replaced_names)
    assert hub.get_uid("configmap", "moved", ns) == moved_uid
    assert is_intact(hub, build_claim("data", ns))
    assert not any(
        plan.changes for plan in engine.plan_sets(main=[], second=[build_config_map("moved", ns)]).values()
    )


def test_objects_orphaned_by_a_failed_update_are_orphaned_again(engine, hub, ns, name):
    metadata = {"annotations": TeardownSpec("tenant").build_annotations(DeletionPolicy.RETAIN)}
    workspace = build_object("v1", "Namespace", f"{name}-retained", metadata=metadata)
    objects = [workspace, build_config_map("contents", f"{name}-retained"), build_claim("data", ns)]
    engine.up(main=declare_verbatim(*objects))
    engine.apply_plans(engine.plan_sets(main=[]), save_state=False)

    plans = engine.plan_sets(main=[])
    engine.apply_plans(plans)

    assert {change.action for change in plans["main"].changes} == {Action.ORPHAN}
    assert all(is_intact(hub, body) for body in objects)
    assert engine.plan_sets(main=[])["main"].changes == []


def test_a_stripped_workspace_and_grant_keep_their_deletion_policy(engine, hub, name):
    def build_workspace(policy):
        return build_object(
            "v1",
            "Namespace",
            f"{name}-{policy}",
            metadata={"annotations": TeardownSpec(policy).build_annotations(policy)},
        )

    deleted, retained = build_namespace(f"{name}-delete"), build_namespace(f"{name}-retain")
    grant = build_object(f"{RBAC_GROUP}/v1", "Role", "grant", f"{name}-retain", rules=[])
    annotated_grant = grant | {
        "metadata": grant["metadata"] | {"annotations": {ownership.ON_REMOVAL_ANNOTATION: "delete"}}
    }
    contents = build_config_map("contents", f"{name}-retain")
    workspaces = map(build_workspace, (DeletionPolicy.DELETE, DeletionPolicy.RETAIN))
    engine.up(main=declare_verbatim(*workspaces, annotated_grant, contents))
    hub.create(build_claim("data", f"{name}-delete"))
    for body in (deleted, retained, grant, contents):
        strip_ownership_metadata(hub, body)

    changes = engine.up(main=[])

    retired = {str(change.ref): change for change in changes if change.action is Action.RETIRE}
    assert ("PersistentVolumeClaim", "data") in retired[f"Namespace {name}-delete"].contents
    assert not any(get_live(hub, body) for body in (deleted, grant))
    assert all(get_live(hub, body) for body in (retained, contents))
