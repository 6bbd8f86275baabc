"""The text format of a plan. tests/engine asserts on the underlying `Change` values."""

import pytest

from tenantry.errors import TenantryError, raise_cluster_errors
from tenantry.kube.diff.formatting import format_orphaned, format_plan
from tenantry.kube.model.change import Change, Dependent, FieldChange
from tenantry.kube.model.objects import ApiResource, ObjectRef
from tenantry.kube.model.operations import Adopt, Await, Create, Orphan, Replace, Retire, Update


def build_target(kind, name, namespace="shop"):
    return ApiResource("", "v1", kind, f"{kind.lower()}s", bool(namespace)), ObjectRef(
        "", kind, namespace, name
    )


def build_change(operation, kind, name, namespace="shop", **details):
    return Change(operation, *build_target(kind, name, namespace), **details)


def test_each_action_is_printed_with_its_sign_reason_and_fields():
    selector_change = FieldChange("spec.selector.app", '"web"', '"other"')
    changes = [
        build_change(Retire(), "ConfigMap", "pruned"),
        build_change(Orphan(), "Namespace", "shop", "", reason="a reason"),
        build_change(Await("", None), "Job", "task"),
        build_change(
            Replace({}, ""), "Deployment", "web", reason="another reason", fields=(selector_change,)
        ),
        build_change(Update({}, ""), "Widget", "w", fields=(FieldChange("spec.depth", "(none)", "2"),)),
        build_change(Adopt({}, ""), "ConfigMap", "unowned"),
        build_change(Create({}, ""), "ConfigMap", "new"),
    ]

    assert format_plan("hub", changes).splitlines() == [
        "cluster hub: 1 to create, 1 to adopt, 1 to change, 1 to replace, "
        "1 to await, 1 to orphan, 1 to retire",
        "+ create ConfigMap shop/new",
        "> adopt ConfigMap shop/unowned",
        "~ change Widget shop/w",
        "    spec.depth: (none) => 2",
        "± replace Deployment shop/web (another reason)",
        '    spec.selector.app: "web" => "other"',
        "… await Job shop/task",
        "< orphan Namespace shop (a reason)",
        "- retire ConfigMap shop/pruned",
    ]


def test_a_delete_is_printed_with_its_detached_and_its_deleted_dependents():
    detached = Dependent(*build_target("PersistentVolumeClaim", "data"), "claim-uid", ("owner-uid",))
    deleted = Dependent(*build_target("StatefulSet", "servers"), "servers-uid")
    change = build_change(Retire(), "Widget", "orders", dependents=(detached, deleted))

    assert format_plan("hub", [change]).splitlines() == [
        "cluster hub: 1 to patch, 1 to retire",
        "~ patch PersistentVolumeClaim shop/data (so that it is not deleted with its owner)",
        "- retire Widget shop/orders",
        "    also deletes StatefulSet shop/servers",
    ]


def test_a_delete_with_the_orphan_propagation_policy_is_printed_with_its_reason():
    change = build_change(Retire(), "ConfigMap", "owner", orphan_reason="claims cannot be listed")

    assert format_plan("hub", [change]).endswith("\n    orphans any dependents, as claims cannot be listed")


def test_a_deleted_workspace_is_printed_with_its_contents():
    change = build_change(Retire(), "Namespace", "shop", "", contents=(("PersistentVolumeClaim", "data"),))

    assert format_plan("hub", [change]).splitlines()[1:] == [
        "- retire Namespace shop",
        "    holds PersistentVolumeClaim data",
    ]


def test_the_objects_that_a_destroy_orphans_are_printed_under_their_count():
    change = build_change(Orphan(), "Namespace", "shop", "", reason="a reason")

    assert format_orphaned("hub", [change]).splitlines() == [
        "cluster hub: 1 orphaned, not deleted",
        "< orphan Namespace shop (a reason)",
    ]


def test_the_errors_of_a_rejected_plan_are_listed_under_their_count():
    with pytest.raises(TenantryError) as raised:
        raise_cluster_errors("hub", [TenantryError("first"), TenantryError("second")])

    assert str(raised.value).splitlines() == ["cluster hub: 2 errors", "- first", "- second"]
