"""Tests of this project's transformers and policy rules. They need no cluster."""

from components.usage_profiles.transformers import TRANSFORMERS
from policies.pack import RULES
from policies.rule import Context


def apply_transformers(obj, namespace):
    warnings = []
    for transformer in TRANSFORMERS:
        transformer(obj, namespace, warnings.append)
    return warnings


def list_violations(obj, group=""):
    """Return the fields of `obj` that each rule reports with its default settings, by rule name."""
    violations = {}
    for rule in RULES:
        if rule.applies_to_kind((group, obj["kind"])):
            settings = {key: schema["default"] for key, schema in rule.settings.items()}
            findings = rule.check(obj, Context("dev", settings))
            violations[rule.name] = [finding.field for finding in findings]
    return violations


def test_a_namespace_annotation_overrides_the_quota():
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "compute", "namespace": "shop", "labels": {}},
        "spec": {"hard": {"pods": "20"}},
    }
    annotations = {"resourcequota.appuio.io/compute.pods": "50"}

    apply_transformers(quota, {"metadata": {"name": "shop", "labels": {}, "annotations": annotations}})

    assert quota["spec"]["hard"]["pods"] == "50"


def test_a_privileged_pod_violates_the_policies():
    container = {"name": "web", "image": "web:1", "securityContext": {"privileged": True}}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"containers": [container]},
    }

    assert list_violations(pod)["pod-security-baseline"] == ["spec.containers[0].securityContext.privileged"]
