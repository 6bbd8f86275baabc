"""Variables in objects and answers, and answers by selector."""

from base64 import b64encode

import pytest

from tenantry.errors import TenantryError
from tenantry.render.variables import ClusterVariables
from tests.support.answers import build_requests
from tests.support.objects import build_object
from tests.unit.test_stack import build_stack_spec

HOSTILE = 'a: [b]\n"c" ${cluster.name} \\1'
VARIABLES = ClusterVariables("eu", {"example.com/zone": "1"}, {"port": "80", "hostile": HOSTILE})
CLUSTERS = {
    "eu": {
        "context": "eu",
        "labels": {"region": "eu", "tier": "a"},
        "vars": {"domain": "eu.test", "count": 3},
    },
    "us": {"context": "us", "labels": {"region": "us", "tier": "a"}, "vars": {"domain": "us.test"}},
}


def resolve_values(*answers, chart_files=None, **settings):
    app = {"chart": {"path": "c"}, "targets": ["eu:shop", "us:shop"], "answers": list(answers), **settings}
    requests = build_requests(build_stack_spec(clusters=CLUSTERS, apps={"web": app}), (), chart_files)
    return [request.values.tree for request in requests.values()]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("${cluster.name}-${cluster.labels.example.com/zone}", "eu-1"),
        (["${cluster.vars.port}", 80, None], ["80", 80, None]),
        ({"${cluster.name}.conf": "${cluster.vars.hostile}"}, {"eu.conf": HOSTILE}),
        ("$${cluster.name} $${cluster.vars.undefined}", "${cluster.name} ${cluster.vars.undefined}"),
        *(
            (text, text)
            for text in ("${HOME:-x} $${a} $$ ${cluster} ${cluster.id}", "${cluster.labels.join()}")
        ),
    ],
)
def test_only_cluster_variables_expand_and_only_inside_strings(value, expected):
    assert VARIABLES.expand_value(value, "a.yaml:1") == expected


def test_a_variable_expands_once_in_the_data_of_a_secret():
    def encode_text(text):
        return b64encode(text.encode()).decode()

    data = {
        "generated": encode_text("${cluster.vars.hostile}"),
        "binary": "/w==",
        "plain": "${cluster.vars.b}",
    }
    variables = ClusterVariables("eu", {}, {"hostile": HOSTILE, "b": encode_text("${cluster.name}")})
    assert variables.expand_object(build_object("v1", "Secret", "s", data=data), "")["data"] == {
        "generated": encode_text(HOSTILE),
        "binary": "/w==",
        "plain": encode_text("${cluster.name}"),
    }


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("${cluster.vars.prot}", r"a.yaml:1: \$\{cluster.vars.prot\} is not defined for cluster eu"),
        ({"eu": 1, "${cluster.name}": 2}, "a.yaml:1: two keys of a map are equal on cluster eu"),
    ],
)
def test_an_error_names_the_cluster_and_the_file(value, message):
    with pytest.raises(TenantryError, match=message):
        VARIABLES.expand_value(value, "a.yaml:1")


def test_a_selector_ranks_between_the_global_and_the_cluster_scope():
    assert resolve_values(
        {"cluster": "eu", "values": {"c": "cluster"}},
        {"clusters": {"region": "eu"}, "values": {"b": "selector", "c": "selector", "hosts[0]": "x"}},
        {"clusters": "tier=a,region", "values": {"d": {"e": 1}, "hosts[1]": "y"}},
        {"clusters": ["eu", "us"], "values": {"d.e": "1"}},
        {"clusters": {"region": "none"}, "values": {"a": "unused"}},
        {"values": {"a": "global", "b": "global", "c": "global"}},
    ) == [
        {"a": "global", "b": "selector", "c": "cluster", "d": {"e": 1}, "hosts": ["x", "y"]},
        {"a": "global", "b": "global", "c": "global", "d": {"e": 1}, "hosts": [None, "y"]},
    ]


@pytest.mark.parametrize(
    "other", [{"a.b": 2}, {"a": {"b": True}}, {"a": "text"}, {"a.b.c": 1}, {"a.b": None}]
)
def test_two_selectors_cannot_give_a_key_different_values(other):
    with pytest.raises(TenantryError, match=r"answers\[0\] .* answers\[1\] .* match cluster eu, and give a"):
        resolve_values(
            {"clusters": "region=eu", "values": {"a.b": 1}}, {"clusters": "tier=a", "values": other}
        )


def test_answers_and_the_paths_of_values_files_expand_for_each_cluster(tmp_path):
    (tmp_path / "eu.yaml").write_text("count: ${cluster.vars.count}")
    (tmp_path / "us.yaml").write_text("{}")
    answer = {
        "valuesFiles": [f"{tmp_path}/${{cluster.name}}.yaml"],
        "values": {"a": "${cluster.vars.domain}"},
    }
    assert resolve_values(answer, substitute=True) == [{"count": "3", "a": "eu.test"}, {"a": "us.test"}]
    assert resolve_values({"values": answer["values"]}) == [answer["values"]] * 2

    (tmp_path / "us.yaml").write_text("count: ${cluster.vars.count}")
    with pytest.raises(
        TenantryError, match=r"/us.yaml: \$\{cluster.vars.count\} is not defined for cluster us"
    ):
        resolve_values(answer, substitute=True)
    assert resolve_values(answer, {"cluster": "us", "values": {"count": 0}}, substitute=True)[1]["count"] == 0


def test_a_literal_in_an_answer_is_rejected_only_if_the_chart_has_that_variable():
    answer = {"values": {"a": "$${cluster.name}"}}
    other_file, same_file = {"a": b"${cluster.vars.domain}"}, {"a": b"${cluster.name}"}
    assert resolve_values(answer, substitute=True, chart_files=other_file)[0] == {"a": "${cluster.name}"}
    with pytest.raises(TenantryError, match="literal text"):
        resolve_values(answer, substitute=True, chart_files=same_file)


def test_the_values_of_the_chart_expand_before_it_is_rendered():
    files = {"values.yaml": b"a: {host: '${cluster.vars.domain}', other: 1}\nb: ${cluster.name}"}
    assert resolve_values({"values": {"b": "answer"}}, substitute=True, chart_files=files)[0] == {
        "a": {"host": "eu.test"},
        "b": "answer",
    }


def test_ciphertext_in_a_values_file_is_rejected(tmp_path):
    (tmp_path / "a.yaml").write_text("a: ENC[AES256_GCM,data:YQ==,type:str]")
    with pytest.raises(TenantryError, match="SOPS ciphertext"):
        resolve_values({"valuesFiles": [str(tmp_path / "a.yaml")]})
