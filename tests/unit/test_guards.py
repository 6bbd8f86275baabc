import pytest

from tenantry.kube.client.discovery import Discovery
from tenantry.kube.deletion import guards
from tenantry.kube.model import ownership
from tenantry.kube.model.objects import ApiResource, ObjectRef
from tests.support.objects import (
    build_claim,
    build_config_map,
    build_deployment,
    build_namespace,
    build_object,
    build_widget,
    build_workload,
)

APIS = [
    ApiResource("apps", "v1", "ReplicaSet", "replicasets", True),
    ApiResource("", "v1", "Node", "nodes", False),
]
DISCOVERY = Discovery({api.group_kind: [api] for api in APIS})


def add_managed_fields(body, fields=None, **metadata):
    entry = {"manager": "tenantry", "operation": "Apply", "fieldsV1": fields or {}}
    return body | {"metadata": body["metadata"] | {"uid": "u", "managedFields": [entry], **metadata}}


def add_owner_reference(body, api_version, kind):
    return add_managed_fields(body, ownerReferences=[{"apiVersion": api_version, "kind": kind, "name": "o"}])


@pytest.mark.parametrize(
    ("live", "expected_reason"),
    [
        (add_managed_fields(build_config_map("a", "n")), None),
        (add_managed_fields(build_claim("a", "n")), "it holds data"),
        (add_managed_fields(build_object("v1", "PersistentVolume", "a")), "it holds data"),
        (add_managed_fields(build_namespace("kube-system")), "it is a system namespace"),
        (
            add_managed_fields(build_config_map("a", "n"), annotations=guards.KEEP_ANNOTATION),
            "it has helm.sh/resource-policy: keep",
        ),
        (build_config_map("a", "n"), "another client has recreated it"),
    ],
)
def test_orphan_reason_of_a_live_object(live, expected_reason):
    assert guards.get_orphan_reason(ObjectRef.from_object(live), live) == expected_reason


@pytest.mark.parametrize(
    ("live", "expected"),
    [
        (add_managed_fields(build_deployment("a", "n")), False),
        (add_managed_fields(build_workload("StatefulSet", "a", "n")), False),
        (add_managed_fields(build_workload("StatefulSet", "a", "n", volumeClaimTemplates=[{}])), True),
        (add_managed_fields(build_widget("g", "a", "n")), True),
        (add_managed_fields(build_config_map("a", "n", dropped="1"), {"f:data": {"f:dropped": {}}}), False),
        (add_managed_fields(build_config_map("a", "n", theirs="1")), True),
    ],
)
def test_objects_that_hold_data_are_detected(live, expected):
    assert guards.holds_data(ObjectRef.from_object(live), {}, live) is expected


@pytest.mark.parametrize(
    ("live", "expected"),
    [
        (add_managed_fields(build_config_map("theirs", "n")), True),
        (add_managed_fields(build_config_map("ours", "n")), False),
        (add_managed_fields(build_config_map("ours", "n"), uid="made anew"), True),
        (add_managed_fields(build_config_map("kube-root-ca.crt", "n")), False),
        (add_managed_fields(build_object("v1", "Endpoints", "web", "n")), False),
        (add_managed_fields(build_object("v1", "Endpoints", "theirs", "n")), True),
        (add_owner_reference(build_object("v1", "Pod", "p", "n"), "apps/v1", "ReplicaSet"), False),
        (add_owner_reference(build_object("v1", "Pod", "p", "n"), "v1", "Node"), True),
        (add_owner_reference(build_object("v1", "Pod", "p", "n"), "x.io/v1", "Unknown"), True),
        (add_owner_reference(build_claim("c", "n"), "apps/v1", "ReplicaSet"), True),
        (add_owner_reference(build_claim("collected", "n"), "apps/v1", "ReplicaSet"), False),
        (add_managed_fields(build_claim("collected", "n")), True),
        (
            add_owner_reference(
                build_config_map("kept", "n", {"annotations": guards.KEEP_ANNOTATION}),
                "apps/v1",
                "ReplicaSet",
            ),
            True,
        ),
    ],
)
def test_surviving_objects_block_namespace_deletion(live, expected):
    deleted_uid_by_ref = {
        ObjectRef("", "ConfigMap", "n", "ours"): "u",
        ObjectRef("", "Service", "n", "web"): "u",
    }
    deleted_uid_by_ref[ObjectRef("", "PersistentVolumeClaim", "n", "collected")] = "u"
    assert (
        guards.survives_deletion(ObjectRef.from_object(live), live, deleted_uid_by_ref, DISCOVERY) is expected
    )


def test_ownership_metadata_keeps_its_stored_format():
    body = build_config_map("a", "n")
    owned = ownership.add_ownership_metadata(
        body, "dev-manifests-0", ownership.compute_digest(ObjectRef.from_object(body), body)
    )
    assert owned["metadata"]["labels"] == {"tenantry/owner": "dev-manifests-0"}
    assert owned["metadata"]["annotations"] == {"tenantry/digest": "e3382c79.ab05726205dc3fec"}
    assert ownership.get_owner(ObjectRef.from_object(body), owned) == "dev-manifests-0"
    assert ownership.get_owner(ObjectRef("", "ConfigMap", "n", "copy"), owned) is None


def test_the_digest_of_a_secret_is_independent_of_its_values():
    first, second = (build_object("v1", "Secret", "s", "n", data={"pin": pin}) for pin in ("MQ==", "Mg=="))
    assert ownership.compute_digest(ObjectRef.from_object(first), first) == ownership.compute_digest(
        ObjectRef.from_object(second), second
    )
