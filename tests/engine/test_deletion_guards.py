"""A Namespace, a CRD or a claim is orphaned if its deletion would destroy data."""

import asyncio

from tenantry.kube.model.change import Action
from tests.support.engine import get_actions, get_change
from tests.support.objects import (
    build_claim,
    build_config_map,
    build_crd,
    build_deployment,
    build_namespace,
    build_object,
    build_widget,
)


def test_destroy_orphans_claims_and_the_namespaces_and_crds_in_use(engine, hub, name):
    shared, stateful, stateless = (f"{name}-{suffix}" for suffix in ("shared", "stateful", "stateless"))
    service_spec = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    used_crd = f"widgets.{name}.example.com"
    engine.up(
        main=[
            *map(build_namespace, (shared, stateful, stateless)),
            *(build_crd(name), build_widget(name, "owned", shared)),
            *(build_crd(stateless), build_widget(stateless, "owned", stateless)),
            build_claim("data", stateful),
            build_deployment("web", stateless),
            build_object("v1", "Service", "web", stateless, spec=service_spec),
        ]
    )
    hub.create(build_config_map("unowned", shared), build_widget(name, "unowned", "default"))

    orphaned = engine.destroy()

    users_by_ref = {
        f"Namespace {shared}": f"ConfigMap {shared}/unowned",
        f"Namespace {stateful}": f"PersistentVolumeClaim {stateful}/data",
        f"CustomResourceDefinition {used_crd}": "Widget default/unowned",
    }
    expected_refs = [*users_by_ref, f"PersistentVolumeClaim {stateful}/data"]
    assert get_actions(orphaned) == dict.fromkeys(expected_refs, Action.ORPHAN)
    for ref, user in users_by_ref.items():
        assert user in get_change(orphaned, ref).reason
    assert hub.get("configmap", "unowned", shared)
    assert hub.get(used_crd, "unowned")
    for kind, object_name in (("pvc", "data"), ("namespace", shared), ("crd", used_crd)):
        metadata = hub.get(kind, object_name, stateful)["metadata"]
        assert "tenantry" not in str(metadata | {"managedFields": None})
    assert not hub.get(used_crd, "owned", shared)
    assert not hub.get("namespace", stateless)
    assert not hub.get("crd", f"widgets.{stateless}.example.com")


def test_a_pruned_namespace_is_orphaned_if_it_contains_declared_objects(engine, hub, name):
    engine.up(main=[build_namespace(name), build_config_map("a", name)])

    changes = engine.up(main=[build_config_map("a", name)])

    assert get_actions(changes) == {f"Namespace {name}": Action.ORPHAN}
    assert hub.get("configmap", "a", name)
    assert engine.up(main=[build_config_map("a", name)]) == []


def test_a_namespace_is_orphaned_if_an_object_is_created_in_it_during_destroy(engine, proxy, hub, name):
    engine.up(main=[build_namespace(name), build_config_map("owned", name)])

    async def create_before_first_delete(request, forward):
        if request.method == "DELETE" and "dryRun" not in request.query:
            proxy.intercept = None
            await asyncio.to_thread(hub.create, build_config_map("unowned", name))
        return await forward()

    proxy.intercept = create_before_first_delete

    assert get_actions(engine.destroy()) == {f"Namespace {name}": Action.ORPHAN}
    assert hub.get("configmap", "unowned", name)
