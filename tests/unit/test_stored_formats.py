"""Every later release must decode the data stored in clusters and state. Never edit these samples."""

import msgspec
import pytest

from components.edge.certificates import EdgeCertificates
from components.external_secrets.certificates import ServingCertificates
from tenantry.code.manifest import Manifest
from tenantry.edge.grants import Grant, pack_grants, unpack_grants
from tenantry.graph.units import Edge, Node
from tenantry.health.status import ComponentStatus
from tenantry.helm.output import RenderOutput
from tenantry.helm.render_cache import Render
from tenantry.helm.values import AnswerLayer
from tenantry.kube.client.credentials import Connection
from tenantry.kube.diff.redaction import SensitiveFields
from tenantry.kube.engine.payload import (
    ApplyPayload,
    ChangeList,
    WorkspaceDeclaration,
    decode_payload,
    encode_payload,
)
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.change import Change
from tenantry.kube.model.declaration import ApplyOptions, Declaration, DeclaredObject
from tenantry.kube.model.deletion_policy import DeletionPolicy, TeardownSpec
from tenantry.kube.model.ignored_fields import IgnoredFields
from tenantry.kube.model.object_rules import HealthCheck, ObjectRules, ObjectSelector
from tenantry.kube.model.objects import ApiResource, ObjectRef
from tenantry.kube.model.operations import Retire
from tenantry.kube.model.purge_rule import PurgeRule
from tenantry.render.patches import Patch
from tenantry.rollout.payload import OnFailure, PrunePlan, RolloutPayload, TargetStep
from tenantry.rollout.release_inputs import ReleaseInputs
from tenantry.rollout.release_record import ReleaseEvent, ReleaseRecord, decode_release_record
from tenantry.rollout.revisions import Revision, RevisionHistory
from tenantry.state.encoding import decode_as, decode_value, encode_value
from tenantry.state.records import (
    AppResult,
    Endpoint,
    HoldReason,
    InventoryDocument,
    InventoryEntry,
    NodeRecord,
    Results,
    SetResult,
)
from tenantry.state.tenant_namespaces import TenantNamespaces
from tests.support.objects import build_object

ENCODED_RECORD = (
    "/Td6WFoAAATm1rRGAgAhAQAAAAA3J5fW4AHEANddAD2IiCdEC5V2GGUoPWw6mUc7JhZGsdNIe1kOry3LBnf8ENp5U8znFfywGbMF"
    "d3C03TroLY8hQKkDDCJaXdiyPyDJx8jJhyZddBCkNNMMVWO87shpKyODx9HoVkw2m6FFDbgHQjQ/qmOAFUMnIEtDrRSYHJkDU9AL"
    "k2T4S7b7ab8d83u0x8HbkgFRe/S584YbtjMHQVU4tLH2lzPi8pPSUVezWoI+Gc8vg4lRCTlwDfrUhb8DM+pYfV7JQXzfHY05Rnn2"
    "B1rOeq08j0FFup6RMQGKKN1ksBEAAADUGOqL2QZWPwAB8wHFAwAAtzbmLrHEZ/sCAAAAAARZWg=="
)
REVISION = {
    "chart": "c",
    "title": "web 0.1.0",
    "answers": {"eu": {"files": {}, "values": {"a.b": 1}}},
    "secrets": [],
    "number": 2,
    "time": "2027-01-04 09:12:40 UTC",
    "restores": 1,
}
DOCUMENT = Document({"kind": "A"}, "a.yaml")
REF = ObjectRef("apps", "Deployment", "ns", "web")
RENDER = Render(RenderOutput([DOCUMENT], []), "inputs", ["crd"], True, "capabilities", {"/p": "f"}, ["/m"], 2)
# Each pair is a value and the document that an earlier release encoded it as.
GOLDEN_DOCUMENTS = [
    (
        ReleaseRecord(
            "web",
            "ns",
            "rel",
            RENDER,
            None,
            "tok",
            ReleaseEvent.RECONCILE,
            {"k": ["uid", "d"]},
            revision=3,
            helm_namespace="flux",
        ),
        {
            "app": "web",
            "namespace": "ns",
            "release": "rel",
            "current": {
                "output": {"objects": [[{"kind": "A"}, "a.yaml"]], "hooks": []},
                "inputs": "inputs",
                "crds": ["crd"],
                "upgrade": True,
                "capabilities": "capabilities",
                "lookups": {"/p": "f"},
                "missed": ["/m"],
                "revision": 2,
            },
            "previous": None,
            "rollout": "tok",
            "pending": "mend",
            "finished": {"k": ["uid", "d"]},
            "revision": 3,
            "helmNamespace": "flux",
        },
    ),
    (
        ReleaseInputs("digest", "chart", {"a": 1}, ["a=1"], 2),
        {"inputs": "digest", "chart": "chart", "values": {"a": 1}, "integers": ["a=1"], "revision": 2},
    ),
    (
        InventoryEntry("o", "c", "i", [], [], 1, {"apps.a": []}, {"apps.a": DeletionPolicy.RETAIN}),
        {"owner": "o", "component": "c", "identity": "i", "kinds": [], "namespaces": [], "timeout": 1}
        | {"units": {"apps.a": []}, "onRemoval": {"apps.a": "retain"}},
    ),
    (
        RevisionHistory(
            [
                Revision(
                    "c", "web 0.1.0", {"eu": AnswerLayer(files={"f": 1}, values={"a.b": 2})}, ["s"], 2, "t", 1
                )
            ],
            {"c": "dGd6"},
        ),
        {
            "revisions": [
                {
                    "chart": "c",
                    "title": "web 0.1.0",
                    "answers": {"eu": {"files": {"f": 1}, "values": {"a.b": 2}}},
                    "secrets": ["s"],
                    "number": 2,
                    "time": "t",
                    "restores": 1,
                    "patches": [],
                    "substitute": False,
                }
            ],
            "charts": {"c": "dGd6"},
        },
    ),
    (
        AnswerLayer({}, {}, {"eu": {"f": 1}}, [("region", "In", ["eu"])]),
        {"files": {}, "values": {}, "clusterFiles": {"eu": {"f": 1}}, "clusters": [["region", "In", ["eu"]]]},
    ),
    (
        Patch(ObjectSelector(kind="Job"), [("a", "Exists", [])], {"spec": {}}),
        {
            "target": {"group": None, "kind": "Job", "namespace": None, "name": None},
            "labels": [["a", "Exists", []]],
            "patch": {"spec": {}},
            "optional": False,
        },
    ),
    (
        TeardownSpec("tenant", ["Deployment.apps"], "org=a", "child"),
        {"tenant": "tenant", "components": ["Deployment.apps"], "accounts": "org=a", "child": "child"},
    ),
    (
        TenantNamespaces([[("org", "In", ["a"])]], "prefix/", {"ns": "f"}),
        {"selectors": [[["org", "In", ["a"]]]], "prefix": "prefix/", "served": {"ns": "f"}},
    ),
    (
        Connection("eu", "context", "kubeconfig"),
        {"cluster": "eu", "context": "context", "kubeconfig": "kubeconfig"},
    ),
    (
        EdgeCertificates(["c", "k"], ["gc", "gk"], {"a": ["nc", "nk"]}, {"a": "e-1"}, 3),
        {
            "ca": ["c", "k"],
            "gateway": ["gc", "gk"],
            "nodes": {"a": ["nc", "nk"]},
            "enrolments": {"a": "e-1"},
            "enrolled": 3,
        },
    ),
    (
        ServingCertificates("ca cert", "ca key", "cert", "key"),
        {"ca_cert": "ca cert", "ca_key": "ca key", "cert": "cert", "key": "key"},
    ),
    (
        Manifest({"m": "d"}, ["before"], ["after"], ["pack"]),
        {
            "modules": {"m": "d"},
            "prepended_paths": ["before"],
            "appended_paths": ["after"],
            "policy_packs": ["pack"],
        },
    ),
    (
        SensitiveFields("digest", [(REF, ("spec", 0))], ["v"]),
        {
            "renderDigest": "digest",
            "keyPaths": [[["apps", "Deployment", "ns", "web"], ["spec", 0]]],
            "values": ["v"],
        },
    ),
    (
        ComponentStatus("eu", "app", 3, "healthy", 1, ["detail"]),
        {
            "cluster": "eu",
            "component": "app",
            "objects": 3,
            "health": "healthy",
            "drift": 1,
            "details": ["detail"],
            "units": [],
        },
    ),
    (
        InventoryDocument(
            [InventoryEntry("owner", "manifests", "uid", ["Job.batch"], ["ns"], 5.0, {"manifests.a": ["k"]})],
            {"uid": Connection("eu", "context", "")},
            [Edge(Node("apps.b", "eu"), Node("manifests.a", "us"), "dependsOn")],
        ),
        {
            "entries": [
                {
                    "owner": "owner",
                    "component": "manifests",
                    "identity": "uid",
                    "kinds": ["Job.batch"],
                    "namespaces": ["ns"],
                    "timeout": 5.0,
                    "units": {"manifests.a": ["k"]},
                }
            ],
            "connections": {"uid": {"cluster": "eu", "context": "context", "kubeconfig": ""}},
            "edges": [[["apps.b", "eu"], ["manifests.a", "us"], "dependsOn"]],
        },
    ),
    (
        NodeRecord(
            "owner",
            "apps.b",
            "o",
            "w",
            "p",
            "t",
            "digest",
            "id",
            "eu",
            HoldReason.HALTED,
            True,
            True,
            [(ObjectRules(IgnoredFields((("a",),), ("m",)), HealthCheck("c", "i", "f"), True), [REF])],
        ),
        {
            "owner": "owner",
            "unit": "apps.b",
            "objects": "o",
            "workspaceObjects": "w",
            "policyInputs": "p",
            "tenants": "t",
            "inputs": "digest",
            "snapshot": "id",
            "snapshotCluster": "eu",
            "hold": "halted",
            "deferredDeletes": True,
            "completeAdoptions": True,
            "rules": [
                [
                    {
                        "ignored": {"pointers": [["a"]], "managers": ["m"]},
                        "healthCheck": {"current": "c", "inProgress": "i", "failed": "f"},
                        "expectsReady": True,
                    },
                    [["apps", "Deployment", "ns", "web"]],
                ]
            ],
        },
    ),
    (
        Results({"owner": SetResult("l", "a", "g")}, {"web": AppResult("h", "id")}, ["old"]),
        {
            "sets": {"owner": {"lastApplied": "l", "addresses": "a", "grants": "g"}},
            "apps": {"web": {"history": "h", "rolloutId": "id"}},
            "deleted": ["old"],
        },
    ),
    (Endpoint("url", "name", "pem"), {"server": "url", "serverName": "name", "ca": "pem"}),
]
GOLDEN_IDS = [type(value).__name__ for value, _ in GOLDEN_DOCUMENTS]


@pytest.mark.parametrize(("value", "document"), GOLDEN_DOCUMENTS, ids=GOLDEN_IDS)
def test_a_value_is_encoded_with_the_stored_keys(value, document):
    assert decode_value(encode_value(value)) == document


@pytest.mark.parametrize(("value", "document"), GOLDEN_DOCUMENTS, ids=GOLDEN_IDS)
def test_a_stored_document_is_decoded(value, document):
    assert decode_as(encode_value(document), type(value)) == value


def test_a_record_without_revisions_is_at_revision_one():
    current = {"output": {"objects": [], "hooks": []}, "upgrade": True}
    record = decode_as(
        encode_value({"app": "a", "namespace": "n", "release": "r", "current": current}), ReleaseRecord
    )
    assert (record.revision, record.current.revision) == (1, 1)


def test_the_teardown_annotations_keep_their_bytes():
    teardown_spec = TeardownSpec("tenant", ["Deployment.apps"], "org=a", "child")
    assert teardown_spec.build_annotations(DeletionPolicy.RETAIN) == {
        "tenantry/on-removal": "retain",
        "tenantry/teardown": '{"tenant":"tenant","components":["Deployment.apps"],'
        '"accounts":"org=a","child":"child"}',
    }


def test_stored_enums_keep_their_values():
    assert list(ReleaseEvent) == ["", "install", "upgrade", "rollback", "delete", "adopt", "mend"]
    assert list(HoldReason) == ["skipped", "suspended", "halted", "unfinished"]
    assert list(DeletionPolicy) == ["delete", "protect", "retain", "with-namespace"]


def test_an_object_reference_is_published_with_fixed_keys():
    assert REF.to_json() == {"group": "apps", "kind": "Deployment", "namespace": "ns", "name": "web"}


def test_the_repr_of_a_connection_omits_its_kubeconfig():
    assert "token" not in repr(Connection("eu", "eu", "token: secret"))


def test_a_stored_release_record_is_decoded():
    metadata = {"labels": {"tenantry/record": "1"}}
    record = decode_release_record(
        build_object("v1", "Secret", "tenantry.rel", "ns", metadata, data={"record": ENCODED_RECORD})
    )
    assert (record.app, record.key, record.rollout_id, record.pending_event) == (
        "web",
        "ns/rel",
        "tok",
        "upgrade",
    )
    assert record.current == record.previous
    assert record.current.output.objects == [({"kind": "A"}, "a.yaml")]
    assert (record.current.lookups, record.current.missing_paths) == ({"/p": "f"}, ["/m"])


def test_a_stored_revision_history_is_decoded():
    history = msgspec.convert({"revisions": [REVISION], "charts": {"c": "dGd6"}}, RevisionHistory)
    assert history.get_revision(2).answers == {"eu": AnswerLayer({}, {"a.b": 1})}
    assert history.get_chart(history.get_revision(2)).archive == b"tgz"


APPLY_OPTIONS = ApplyOptions(
    "apps.web", "ns", frozenset({"b", "a"}), frozenset({"r"}), False, frozenset({"e"}), 5.0, True
)
APPLY_OPTIONS_DOCUMENT = {
    "setting": "apps.web",
    "namespace": "ns",
    "adopt": ["a", "b"],
    "replace": ["r"],
    "wait": False,
    "expect_ready": ["e"],
    "timeout": 5.0,
    "confined": True,
    "ignore": [],
    "health": [],
}
CHANGES = ChangeList([Change(Retire(), ApiResource("apps", "v1", "Deployment", "deployments", True), REF)])
# test_change.py covers the encoding of a single change.
CHANGE_DOCUMENTS = decode_value(encode_value(encode_payload(CHANGES)))


def test_an_apply_payload_keeps_its_format():
    purge_rules = [PurgeRule(["Pod"], "ns", "why", True)]
    declaration = Declaration(
        [DeclaredObject({"kind": "A"}, "a.yaml", APPLY_OPTIONS)],
        purge_rules=purge_rules,
        timeout=7.0,
        is_retained=True,
    )
    changed_workspaces = {"w": WorkspaceDeclaration.from_declaration(declaration)}
    payload = ApplyPayload(
        CHANGES, True, ["w"], changed_workspaces, frozenset({("g", "K")}), frozenset({"ns"})
    )
    purge_rule_document = {"kinds": ["Pod"], "namespace": "ns", "why": "why", "keeps_data": True}
    workspace_document = [
        [[{"kind": "A"}, "a.yaml", APPLY_OPTIONS_DOCUMENT]],
        [purge_rule_document],
        7.0,
        True,
    ]
    expected = [CHANGE_DOCUMENTS, True, ["w"], {"w": workspace_document}, [["g", "K"]], ["ns"]]

    assert decode_value(encode_value(encode_payload(payload))) == expected
    assert decode_payload(expected, ApplyPayload) == payload
    assert decode_payload(expected, ApplyPayload).changed_workspaces["w"].to_declaration() == declaration


def test_a_rollout_payload_keeps_its_format():
    record, record_document = GOLDEN_DOCUMENTS[0]
    step = TargetStep(
        "eu", "p", ReleaseEvent.INSTALL, record, APPLY_OPTIONS, CHANGES, ChangeList(), True, False
    )
    prune_plans = {"eu": PrunePlan(CHANGES, [record])}
    payload = RolloutPayload([[step]], [], prune_plans, 1.0, 2.0, OnFailure.HALT, 3)
    step_document = {
        "cluster": "eu",
        "target": "p",
        "event": "install",
        "record": record_document,
        "rules": APPLY_OPTIONS_DOCUMENT,
        "changes": CHANGE_DOCUMENTS,
        "shared": [],
        "new": True,
        "resumed": False,
    }
    expected = {
        "batches": [[step_document]],
        "ahead": [],
        "endings": {"eu": [CHANGE_DOCUMENTS, [record_document]]},
        "interval": 1.0,
        "retire_timeout": 2.0,
        "on_failure": "halt",
        "tolerance": 3,
    }

    assert decode_value(encode_value(encode_payload(payload))) == expected
    assert decode_payload(expected, RolloutPayload) == payload


def test_grants_keep_their_format():
    grants = {"node": {Grant(group="g", resource="r", namespace="ns", name="name", verb="get")}}
    assert decode_value(pack_grants(grants)) == {"node": [["g", "r", "ns", "name", "get"]]}
    assert unpack_grants(pack_grants(grants)) == grants
