"""The pure steps of an import: secret detection, factoring, YAML output and Flux's variables."""

import json
import random

import pytest

from components.config.nodes import parse_documents
from tenantry.errors import TenantryError
from tenantry.helm.values import merge_values
from tenantry.kube.manifests.documents import Document, parse_values
from tenantry.kube.manifests.yaml_writer import format_yaml
from tenantry.migration.factoring import factor_values
from tenantry.migration.secret_values import find_secret_paths
from tenantry.render.envsubst import expand_documents


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"auth": {"rootPassword": "abc", "user": "abc"}}, {("auth", "rootPassword")}),
        (
            {"env": [{"name": "API_TOKEN", "value": "abc"}, {"name": "A", "value": "abc"}]},
            {("env", 0, "value")},
        ),
        ({"env": [{"key": "DB_PASSWORD", "value": "abc"}]}, {("env", 0, "value")}),
        (
            {"a": "db://u:pa$$word@db", "b": "x?password=$ecret1", "c": "password=$DB_PASSWORD"},
            {("a",), ("b",)},
        ),
        ({"a": "app/hunter7@db", "b": "ZGVjcnlwdGVk", "DB_PW": "abc"}, {("a",), ("b",), ("DB_PW",)}),
        ({"patch": [{"op": "add", "path": "/data/password", "value": "abc"}]}, {("patch", 0, "value")}),
        ({"url": "postgres://u:p@db/x", "image": "web:v1.2@sha256:abc"}, {("url",)}),
        ({"args": ["--verbose", "--password=hunter2"]}, {("args", 1)}),
        ({"pem": "-----BEGIN RSA PRIVATE KEY-----"}, {("pem",)}),
        ({"secrets": {"stripe": "abc", "name": "abc"}}, {("secrets", "stripe")}),
        (
            {"existingSecret": "db", "imagePullSecrets": ["registry"], "secretName": "tls", "password": ""},
            set(),
        ),
        ({"usePassword": True, "password": 123456, "port": 5432}, {("password",)}),
        (
            {"a": "in-secret", "b": "receiver-id", "c": "namespace", "d": "x-decrypted-x"},
            {("a",), ("b",), ("d",)},
        ),
    ],
)
def test_secrets_are_found_by_key_format_source_and_use(values, expected):
    secret_data = ["in-secret", "5432", "to: receiver-id\nby: namespace"]
    assert find_secret_paths(values, ["decrypted", "hunter7"], secret_data, "a namespace") == expected


def generate_tree(generator, depth):
    leaves = [None, True, 1, "1", [], [1], {}]
    return {
        key: generate_tree(generator, depth - 1)
        if depth and generator.random() < 0.6
        else generator.choice(leaves)
        for key in generator.sample("abc", generator.randrange(4))
    }


def test_merging_the_factored_values_gives_each_tree_again():
    generator = random.Random(1)
    for _ in range(2000):
        trees = [generate_tree(generator, 2) for _ in range(generator.randint(1, 3))]
        common, remainders = factor_values(trees)
        merged = [merge_values(common, remainder) for remainder in remainders]
        assert list(map(format_sorted, merged)) == list(map(format_sorted, trees))


def format_sorted(tree):
    return json.dumps(tree, sort_keys=True)


def test_written_yaml_is_read_as_the_same_value():
    strings = [
        "y",
        "no",
        "1e3",
        "0o7",
        "1_000",
        "1.10",
        ".inf",
        "2027-01-02",
        "22:22",
        "=",
        "<<",
        "~",
        "",
        " a",
    ]
    strings += ["a\n\n", "\n a\n", "a \nb", "a\r\nb", "é\u2028\x85", "a: b #c", "a\n..."]
    value = {"list": [*strings, 1e20, 2**63 - 1], "map": dict.fromkeys(strings, 1), "last": "a\n\n"}
    text = format_yaml(value).encode()
    assert [tree for _, tree in parse_values(text, "a")] == [value]
    assert [node.to_value() for node in parse_documents(text, "a")] == [value]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${COUNT}", 3),
        ("${QUOTED}", "3"),
        ("v${COUNT}", "v3"),
        ("a: ${COUNT}", "a: 3"),
        ("${LIST}", ["a", "b"]),
        ("${OTHER:=a b} ${EMPTY:-c}", "a b c"),
        ("$${COUNT} $COUNT", "${COUNT} $COUNT"),
        ("${cluster.name} $${cluster.name}", "${cluster.name} $${cluster.name}"),
        ("${TEXT}", "a: b #c ${COUNT}"),
    ],
)
def test_envsubst_expands_as_flux_does(text, expected):
    variables = {"COUNT": "3", "QUOTED": '"3"', "LIST": "[a, b]", "EMPTY": "", "TEXT": "a: b #c ${COUNT}"}
    assert expand_documents([Document({"key": text}, "a.yaml")], variables, "set")[0].body == {
        "key": expected
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("${OTHER}", "OTHER is not in set"),
        *((text, "not supported") for text in ("${A/b/c}", "${#A}", "${A-b}")),
    ],
)
def test_envsubst_rejects_what_it_cannot_expand_unless_the_object_opts_out(text, cause):
    with pytest.raises(TenantryError, match=cause):
        expand_documents([Document({"key": text}, "a.yaml")], {"A": "b"}, "set")
    body = {"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}}, "key": text}
    assert expand_documents([Document(body, "a.yaml")], {"A": "b"}, "set")[0].body == body
