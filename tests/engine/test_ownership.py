"""The engine writes and deletes only objects that the stack owns."""

import asyncio
import json

from tenantry.errors import Cause
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action
from tests.support.engine import (
    Engine,
    build_declaration,
    get_actions,
    get_change,
    list_config_maps,
    raises_errors,
)
from tests.support.objects import build_config_map, build_object


def test_an_unowned_object_is_rejected_unless_adopt_is_set(engine, hub, ns):
    hub.create(build_config_map("unowned", ns, a="1", b="2", c="3"))

    with raises_errors(Cause.NOT_OWNED, f"ConfigMap {ns}/unowned") as errors:
        engine.up(main=[build_config_map("unowned", ns, a="1", b="2"), build_config_map("new", ns)])

    assert "manifests.main.objects[0]" in errors[0].message
    assert not hub.get("configmap", "new", ns)
    changes = engine.up(main=build_declaration([build_config_map("unowned", ns, a="1", b="2")], adopt=True))
    assert get_actions(changes) == {f"ConfigMap {ns}/unowned": Action.ADOPT}


def test_a_field_that_is_no_longer_declared_is_removed_after_adoption(engine, hub, ns):
    hub.create(build_config_map("adopted", ns, a="1", b="2", c="3"))
    engine.up(main=build_declaration([build_config_map("adopted", ns, a="1", b="2")], adopt=True))

    engine.up(main=[build_config_map("adopted", ns, a="1")])

    assert hub.get("configmap", "adopted", ns)["data"] == {"a": "1", "c": "3"}


def test_objects_of_another_stack_are_neither_written_nor_deleted(engine, env, hub, ns):
    engine.up(main=[build_config_map("first", ns)])
    other_stack = Engine(env["KUBECONFIG"], "hub", f"{ns}-other")

    with raises_errors(Cause.NOT_OWNED, f"ConfigMap {ns}/first") as errors:
        other_stack.up(main=[build_config_map("first", ns)])
    other_stack.up(main=[build_config_map("second", ns)])
    other_stack.destroy()

    assert f"belongs to another stack ({engine.records['main'].owner})" in errors[0].message
    assert list_config_maps(hub, ns) == {"first"}


def test_destroy_keeps_copied_restored_and_recreated_objects(engine, hub, ns):
    engine.up(main=[build_config_map(name, ns) for name in ("original", "recreated", "restored")])
    copy = hub.get("configmap", "original", ns)
    restored = json.loads(hub("-n", ns, "get", "configmap/restored", "-ojson"))
    hub("-n", ns, "delete", "configmap", "recreated", "restored")
    for backup in (copy, restored):
        del backup["metadata"]["resourceVersion"]
    copy["metadata"]["name"] = "copy"
    hub.create(copy, restored, build_config_map("recreated", ns))

    engine.destroy()

    assert list_config_maps(hub, ns) == {"copy", "recreated", "restored"}


def test_an_object_created_between_plan_and_write_is_not_modified(engine, proxy, hub, ns):
    engine.up(main=[build_config_map("old", ns)])

    async def recreate_before_write(request, forward):
        if request.method != "GET" and "dryRun" not in request.query:
            name = request.path.rpartition("/")[2]
            await asyncio.to_thread(hub, "-n", ns, "delete", "configmap", name, "--ignore-not-found")
            await asyncio.to_thread(hub.create, build_config_map(name, ns, key="unowned"))
            proxy.intercept = None
        return await forward()

    proxy.intercept = recreate_before_write
    with raises_errors(Cause.WRITE_FAILED, f"ConfigMap {ns}/new") as errors:
        engine.up(main=[build_config_map("old", ns), build_config_map("new", ns)])
    proxy.intercept = recreate_before_write
    engine.destroy()

    assert "another client created it after planning" in errors[0].message
    for name in ("old", "new"):
        assert hub.get("configmap", name, ns)["data"] == {"key": "unowned"}


def test_an_object_that_moves_between_sets_changes_owner_and_keeps_its_uid(engine, hub, ns):
    settings, account = build_config_map("settings", ns), build_object("v1", "ServiceAccount", "runner", ns)
    engine.up(first=[settings, account])
    uid = hub.get_uid("serviceaccount", "runner", ns)

    changes = engine.up(first=[settings], second=[account])

    assert get_actions(changes) == {f"ServiceAccount {ns}/runner": Action.CHANGE}
    assert "first" in get_change(changes, f"ServiceAccount {ns}/runner").reason
    metadata = hub.get("serviceaccount", "runner", ns)["metadata"]
    assert (metadata["uid"], metadata["labels"][ownership.OWNER_LABEL]) == (
        uid,
        engine.records["second"].owner,
    )
