import json
import re

import pytest

from components.framework.run_context import RunContext
from components.usage_profiles.namespaces import predict_namespaces
from components.usage_profiles.profile import read_profile
from components.usage_profiles.quota_overrides import OVERRIDE_PREFIX, apply_quota_overrides
from tenantry.errors import TenantryError
from tenantry.kube.model.declaration import ApplyOptions, DeclaredObject
from tenantry.state.tenant_namespaces import TenantNamespaces
from tenantry.watch.cluster_watcher import compute_fingerprint
from tests.support.objects import build_config_map, build_deployment, build_object
from tests.unit.test_stack import build_stack_spec

CEPH_QUOTA_KEY = "cephfs-fspool-cluster.storageclass.storage.k8s.io/requests.storage"
LOCAL_QUOTA_KEY = "localblock-storage.storageclass.storage.k8s.io/persistentvolumeclaims"
HARD_LIMITS = dict.fromkeys(
    [
        "count/configmaps",
        "pods",
        "requests.cpu",
        "requests.ephemeral-storage",
        CEPH_QUOTA_KEY,
        LOCAL_QUOTA_KEY,
    ],
    "1",
)


def apply_overrides(annotations, body=None):
    body = body or build_object("v1", "ResourceQuota", "test-quota", spec={"hard": dict(HARD_LIMITS)})
    annotations = {key if "/" in key else OVERRIDE_PREFIX + key: value for key, value in annotations.items()}
    warnings = []
    apply_quota_overrides(
        body, build_object("v1", "Namespace", "org", metadata={"annotations": annotations}), warnings.append
    )
    return body, warnings


@pytest.mark.parametrize(
    ("annotations", "expected_overrides", "expected_warning_count"),
    [
        ({}, {}, 0),
        ({"test-quota.count_configmaps": "2"}, {"count/configmaps": "2"}, 0),
        ({"test-quota.count_jobs.batch": "2"}, {"count/jobs.batch": "2"}, 0),
        ({"test-quota.openshift.io_imagestreamtags": "2"}, {"openshift.io/imagestreamtags": "2"}, 0),
        ({"test-quota.pods": "2"}, {"pods": "2"}, 0),
        ({"test-quota.requests.cpu": " 2 "}, {"requests.cpu": "2"}, 0),
        ({"test-quota.requests.ephemeral-storage": "2Gi"}, {"requests.ephemeral-storage": "2Gi"}, 0),
        (
            {
                "test-quota.storageclasses": json.dumps(
                    {CEPH_QUOTA_KEY: "2", LOCAL_QUOTA_KEY: "2", "pods": "9"}
                )
            },
            {CEPH_QUOTA_KEY: "2", LOCAL_QUOTA_KEY: "2"},
            0,
        ),
        ({"example.com/test-quota.pods": "2", "other.pods": "2"}, {}, 0),
        ({"test-quota.pods": "2", "test-quota": "2", "test-quota.storageclasses": "no"}, {"pods": "2"}, 2),
        (
            {"test-quota.storageclasses": json.dumps({CEPH_QUOTA_KEY: 2, LOCAL_QUOTA_KEY: "2"})},
            {LOCAL_QUOTA_KEY: "2"},
            1,
        ),
        ({"test-quota.storageclasses": "[]"}, {}, 1),
        (
            {
                "test-quota.requests.cpu": "2 cores",
                "test-quota.requests.memory": "4GB",
                "test-quota.cpu": "-1",
            },
            {},
            3,
        ),
        (
            {"test-quota.pods": "1.5", "test-quota.pod": "2", "test-quota.count_": "2", "test-quota.cpu": ""},
            {},
            4,
        ),
    ],
)
def test_quota_overrides(annotations, expected_overrides, expected_warning_count):
    body, warnings = apply_overrides(annotations)
    assert body["spec"]["hard"] == HARD_LIMITS | expected_overrides
    assert len(warnings) == expected_warning_count


def test_only_quotas_are_overridden():
    assert apply_overrides({"test-quota.pods": "2", "bare": "2"}, build_config_map("test-quota", "a")) == (
        build_config_map("test-quota", "a"),
        [],
    )


def build_profile(**settings):
    return read_profile(
        "p",
        build_stack_spec(usageProfiles={"p": {"clusters": ["eu"], **settings}}).usage_profiles["p"],
        RunContext(),
    )


def test_a_zone_usage_profile_is_accepted_unchanged_and_custom_transformers_apply():
    resources = {"org-usage": build_config_map("test", "elsewhere", {"labels": {"mine": "kept"}})}
    spec = {"upstreamSpec": {"namespaceCount": 3, "resources": resources}}
    profile = build_profile(
        manifest=build_object("cloudagent.appuio.io/v1", "ZoneUsageProfile", "default", spec=spec)
    )

    def add_namespace_name(body, namespace, warn):
        body["data"]["for"] = namespace["metadata"]["name"]

    first, second = (
        next(profile.build_objects(build_object("v1", "Namespace", name), [add_namespace_name], print)).body
        for name in ("org1", "org2")
    )
    assert (first["data"]["for"], second["data"]["for"]) == ("org1", "org2")
    assert (first["metadata"]["name"], first["metadata"]["namespace"]) == ("org-usage", "org1")
    assert first["metadata"]["labels"] == {"mine": "kept", "cloud-agent.appuio.io/usage-profile": "default"}


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({}, "needs resources, or a ZoneUsageProfile"),
        ({"resources": {"a": {"kind": "ConfigMap"}}}, "resource a of profile p: apiVersion is missing"),
        ({"manifest": {"kind": "ConfigMap"}}, "must be one ZoneUsageProfile"),
        ({"manifest": "none.yaml"}, "none.yaml cannot be read"),
        ({"resources": {"a": {}}, "namespaceSelector": {}}, "would match kube-system too"),
        ({"resources": {"a": {}}, "organizationLabel": "a=b"}, "is not a label's key"),
    ],
)
def test_an_invalid_profile_spec_is_rejected_with_its_cause(settings, expected_message):
    with pytest.raises(TenantryError, match=re.escape(expected_message)):
        build_profile(**settings)


def test_a_label_that_the_update_removes_is_absent_from_the_predicted_namespace():
    managed_fields_entry = {
        "manager": "tenantry",
        "operation": "Apply",
        "fieldsV1": {"f:metadata": {"f:labels": {"f:org": {}}}},
    }
    live = build_object(
        "v1",
        "Namespace",
        "a",
        metadata={"labels": {"org": "x", "theirs": "y"}, "managedFields": [managed_fields_entry]},
    )
    predicted = predict_namespaces(
        [live], [DeclaredObject(build_object("v1", "Namespace", "a"), "", ApplyOptions())]
    )
    assert predicted["a"]["metadata"]["labels"] == {"theirs": "y", "kubernetes.io/metadata.name": "a"}


def test_only_selector_matches_and_override_annotations_mark_a_namespace_as_changed():
    def build_namespace(labels, **annotations):
        return build_object("v1", "Namespace", "a", metadata={"labels": labels, "annotations": annotations})

    tenants = TenantNamespaces([[("org", "Exists", [])]], OVERRIDE_PREFIX)
    tenants.fingerprint_by_namespace["a"] = tenants.compute_fingerprint(build_namespace({"org": "x"}))
    assert not tenants.list_changed_namespaces([build_namespace({"org": "y", "more": "z"}, note="n")])
    assert tenants.list_changed_namespaces([build_namespace({})]) == ["a"]
    assert tenants.list_changed_namespaces(
        [build_namespace({"org": "x"}, **{f"{OVERRIDE_PREFIX}q.pods": "2"})]
    ) == ["a"]


def test_a_status_update_does_not_change_the_watch_fingerprint():
    live = build_deployment("a", "b")
    updated = live | {"status": {"replicas": 1}, "metadata": live["metadata"] | {"resourceVersion": "2"}}
    assert (
        compute_fingerprint(live)
        == compute_fingerprint(updated)
        != compute_fingerprint(build_deployment("a", "b", replicas=2))
    )


def test_an_exception_in_a_transformer_names_the_resource_and_the_namespace():
    profile = build_profile(resources={"settings": {"apiVersion": "v1", "kind": "ConfigMap"}})
    transformers = [lambda obj, namespace, warn: namespace["missing"]]

    with pytest.raises(TenantryError, match=r"settings .* Namespace shop: a transformer raised KeyError at "):
        list(profile.build_objects(build_object("v1", "Namespace", "shop"), transformers, print))
