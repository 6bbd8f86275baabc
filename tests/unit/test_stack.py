import json
import re

import pytest

from components.clusters import select_clusters
from components.config.files import ConfigFiles
from components.config.nodes import parse_documents
from components.stack import check_config, parse_stack
from tenantry.errors import TenantryError

CLUSTERS = {
    "hub": {"context": "hub"},
    "eu": {"context": "eu", "labels": {"region": "eu", "tier": 1, "canary": True}},
    "us": {"context": "us", "labels": {"region": "us", "tier": 2}},
}
EXTERNAL_SECRETS_CONFIG = {
    "bundle": {"path": "b", "sha256": "a" * 64},
    "legacyNamespace": "eso",
    "webhookUrl": "https://localhost:1",
}


def build_stack_spec(**sections):
    declared = {f"tenantry:{key}": value for key, value in {"clusters": CLUSTERS, **sections}.items()}
    documents = parse_documents(json.dumps({"config": declared}).encode(), "Pulumi.test.json")
    config = {key: json.dumps(value) for key, value in declared.items()}
    validated_config = check_config(config, ConfigFiles("tenantry", documents, []), set, "stack test")
    return parse_stack(validated_config, "stack test")


def select_cluster_names(selector):
    spec = build_stack_spec(manifests={"a": {"clusters": selector, "files": ["f"]}})
    return select_clusters(spec.manifests["a"].clusters, spec.clusters, "manifests.a.clusters")


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (["us", "hub", "us"], ["us", "hub"]),
        ("hub", ["hub"]),
        ({}, ["hub", "eu", "us"]),
        ({"tier": 1, "canary": True}, ["eu"]),
        ({"matchLabels": {"region": "us"}}, ["us"]),
        ({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": [1]}]}, ["hub", "us"]),
        ({"matchExpressions": [{"key": "region", "operator": "Exists"}]}, ["eu", "us"]),
        ("region=eu", ["eu"]),
        ("region in (eu, us), !canary", ["us"]),
        ("region != eu", ["hub", "us"]),
    ],
)
def test_clusters_are_selected_by_name_or_label(selector, expected):
    assert select_cluster_names(selector) == expected


@pytest.mark.parametrize(
    ("selector", "expected_message"),
    [
        (["ue"], "names 'ue', which is not in tenantry:clusters"),
        ({"region": "asia"}, "matches no cluster"),
        (
            {"matchLabel": {"region": "eu"}},
            "clusters.matchLabel is not a known key. The nearest is matchLabels",
        ),
        (
            {"matchExpressions": [{"key": "a", "operator": "In"}]},
            "requires values with the operators In and NotIn",
        ),
        ("region > 1", "is not a label selector"),
        ("", "is not a label selector"),
        (None, "must be a list of cluster names"),
    ],
)
def test_an_invalid_or_unmatched_cluster_selector_is_an_error(selector, expected_message):
    with pytest.raises(TenantryError, match=re.escape(expected_message)):
        select_cluster_names(selector)


@pytest.mark.parametrize(
    ("sections", "expected_message"),
    [
        ({"manifests": {"a": {"clusters": [], "files": ["f"]}}}, "manifests.a.clusters is empty"),
        ({"clusters": {"a": {}}}, "tenantry:clusters.a.context is missing"),
        ({"clusters": {"a b": {"context": "a"}}}, "tenantry:clusters.a b is not a cluster name"),
        (
            {"manifests": {"a": {"clusters": ["hub"], "file": []}}},
            "manifests.a.file is not a known key. The nearest is files",
        ),
        ({"manifests": {"a": {"clusters": ["hub"], "files": "f"}}}, "manifests.a.files must be a list"),
        (
            {"manifests": {"a": {"clusters": ["hub"], "files": ["f"], "adopt": "no"}}},
            "adopt must be true, false, or",
        ),
        ({"externalSecret": {}}, "The nearest is externalSecrets"),
        (
            {"externalSecrets": {"eu": EXTERNAL_SECRETS_CONFIG | {"legacyNamespace": ""}}},
            "eu.legacyNamespace is empty",
        ),
        (
            {"externalSecrets": {"eu": EXTERNAL_SECRETS_CONFIG | {"bundle": {"path": "b"}}}},
            "bundle.sha256 is missing",
        ),
        (
            {"externalSecrets": {"eu": EXTERNAL_SECRETS_CONFIG | {"bundle": {"sha256": "a" * 64}}}},
            "needs a path or a url",
        ),
    ],
)
def test_errors_include_the_key_path(sections, expected_message):
    with pytest.raises(TenantryError, match=re.escape(expected_message)):
        build_stack_spec(**sections)


@pytest.mark.parametrize(
    "url",
    [
        "http://localhost:9443",
        "https://example.com",
        "https://localhost.example.com",
        "https://localhost@example.com",
        "https://user@localhost",
        "https://localhost:9443?a=b",
        "https://localhost:port",
        "https://0.0.0.0:9443",
        "localhost:9443",
    ],
)
def test_a_webhook_url_must_be_https_on_loopback(url):
    with pytest.raises(TenantryError, match=r"eu\.webhookUrl must be an https URL on loopback"):
        build_stack_spec(externalSecrets={"eu": EXTERNAL_SECRETS_CONFIG | {"webhookUrl": url}})


@pytest.mark.parametrize("url", ["https://localhost:9443/", "https://127.0.0.2:1", "https://[::1]:9443"])
def test_loopback_urls_are_accepted(url):
    spec = build_stack_spec(externalSecrets={"eu": EXTERNAL_SECRETS_CONFIG | {"webhookUrl": url}})
    assert spec.external_secrets["eu"].webhook_url == url.rstrip("/")


def test_an_error_never_includes_the_value():
    with pytest.raises(TenantryError) as error:
        build_stack_spec(clusters={"a": {"context": "a", "kubeconfig": {"token": "planted"}}})
    assert "planted" not in str(error.value)


def test_a_subtree_that_is_one_string_is_rejected_without_its_value():
    with pytest.raises(TenantryError, match=r"clusters\.a must be a map, not a string of JSON") as error:
        build_stack_spec(clusters={"a": '{"context": "planted"}'})
    assert "planted" not in str(error.value)
