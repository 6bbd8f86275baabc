import json
import re
import subprocess

import pytest

from components.apps.spec import AnswerSpec, AppSpec
from components.apps.targets import list_targets, split_into_batches
from components.clusters import ClusterSpec
from components.stack import StackSpec
from tenantry import toolchain
from tenantry.errors import TenantryError
from tenantry.helm.chart import Chart
from tenantry.helm.generated_values import preserve_generated_values
from tenantry.helm.output import RenderOutput
from tenantry.helm.values import AnswerLayer, merge_layers, parse_set_value
from tenantry.kube.manifests import yaml_parser
from tenantry.kube.manifests.documents import Document
from tenantry.state.encoding import decode_value, encode_value
from tests.support.answers import build_requests, read_answers
from tests.support.charts import write_chart
from tests.support.objects import build_deployment
from tests.unit.test_stack import CLUSTERS, build_stack_spec


def build_app(secrets=(), **settings):
    clusters = CLUSTERS | {"global": {"context": "g"}}
    app_config = {
        "chart": {"path": "c"},
        "targets": ["eu:shop", "eu:blog", "us:shop", "global:shop"],
        **settings,
    }
    stack = build_stack_spec(clusters=clusters, apps={"web": app_config})
    targets = list_targets("web", stack.apps["web"], stack.clusters, "apps.web")
    values_by_target = {name: request.values.tree for name, request in build_requests(stack, secrets).items()}
    return values_by_target, targets


def test_answers_of_str_and_int_subclasses_are_stored_as_their_base_types():
    class Name(str):
        pass

    class Count(int):
        pass

    values = {"name": Name("web"), "nested": {"count": Count(3)}}
    spec = AppSpec(chart={"path": "c"}, targets=["eu:shop"], answers=[AnswerSpec(values=values)])

    layers = read_answers(StackSpec(clusters={"eu": ClusterSpec(context="eu")}, apps={"web": spec})).layers

    assert decode_value(encode_value(layers))[""]["values"] == {"name": "web", "nested": {"count": 3}}


def test_answers_merge_by_scope_regardless_of_declaration_order():
    answers = [
        {"values": {"a": "all", "image": {"tag": "v1", "name": "web"}}},
        {"cluster": "eu", "values": {"a": "eu", "image.tag": "v2"}},
        {"cluster": "global", "values": {"a": "a cluster"}},
        {"project": "blog", "values": {"a": "blogs", "b": "1"}},
        {"project": "eu:blog", "stringValues": {"b": "2"}},
    ]
    values, _ = build_app(answers=answers)
    assert values == build_app(answers=answers[::-1])[0]
    assert {target: tree["a"] for target, tree in values.items()} == {
        "eu:blog": "blogs",
        "eu:shop": "eu",
        "global:shop": "a cluster",
        "us:shop": "all",
    }
    assert values["eu:blog"] == {"a": "blogs", "b": "2", "image": {"tag": "v2", "name": "web"}}


def test_flat_answers_have_the_same_types_as_with_helm_set(tmp_path):
    raw_values = [
        "true",
        "FALSE",
        "0",
        "42",
        "-3",
        "007",
        "-007",
        "+5",
        "1.5",
        "1e3",
        "yes",
        "",
        "1_0",
        "٣",
        "{a,1,true}",
    ]
    raw_values += [str(2**63 - 1), str(2**63), "0x1f", " 1"]
    answers = {f"k{index}": raw_value for index, raw_value in enumerate(raw_values)} | {
        r"a\.b.c[1][0].d": "1",
        r"e\,f": "2",
    }
    chart = write_chart(tmp_path / "c", {"templates/a.yaml": "v: {{ toJson .Values | quote }}"}, values={})

    def render_values(*arguments, stdin=b""):
        command = [toolchain.find_binary("helm"), "template", str(chart), *arguments]
        result = subprocess.run(
            command, input=stdin, env={"HOME": str(tmp_path)}, capture_output=True, check=True
        )
        return json.loads(next(yaml_parser.parse_yaml_documents(result.stdout.decode()))[1]["v"])

    merged = merge_layers(
        [AnswerLayer({}, {key: parse_set_value(raw_value) for key, raw_value in answers.items()})]
    )
    set_arguments = (f"--set={integer}" for integer in merged.integer_assignments)
    assert render_values("-f-", *set_arguments, stdin=yaml_parser.encode_json(merged.tree)) == render_values(
        *(f"--set={k}={v}" for k, v in answers.items())
    )


def test_strings_with_special_characters_and_numeric_secrets_are_not_parsed():
    raw_values = {
        "a": "x,y=z",
        "b": "C:\\dir\\",
        "c": '{"json": 1, "too": 2}',
        "d": "{{ .Release.Name }}",
        "pin": "1234",
    }
    assert (
        build_app([("apps", "web", "answers", 0, "values", "pin")], answers=[{"values": raw_values}])[0][
            "us:shop"
        ]
        == raw_values
    )


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        (
            {"answers": [{"project": "eu:shop"}, {"cluster": "eu", "project": "shop"}]},
            "same scope as answers[0]",
        ),
        ({"answers": [{"cluster": "hub"}]}, "answers[0] is for hub, which matches no target"),
        ({"answers": [{"project": "eu:shp"}]}, "The nearest is eu:shop"),
        ({"answers": [{"values": {"a.b": 1, "a": {"b": 2}}}]}, "sets a.b twice"),
        ({"answers": [{"values": {"a": 1}, "stringValues": {"a.b": "2"}}]}, "sets a twice"),
        ({"answers": [{"values": {"a..b": 1}}]}, "which is not a path"),
        ({"answers": [{"valuesFiles": ["none.yaml"]}]}, "none.yaml cannot be read"),
        (
            {"targets": ["eu:shop", {"clusters": {"region": "eu"}, "project": "shop"}]},
            "eu:shop is listed twice",
        ),
        (
            {"targets": ["eu:a", {"project": "eu:b", "release": "web-a", "namespace": "web-a"}]},
            "same release as eu:a",
        ),
        ({"targets": ["shop"]}, "must specify its clusters exactly once"),
        ({"targets": ["ue:shop"]}, "names 'ue', which is not in tenantry:clusters"),
        ({"targets": [f"eu:{'x' * 50}"]}, "Set a shorter release"),
        ({"targets": []}, "targets is empty"),
        ({"chart": {"repo": "https://example.com", "name": "a"}}, "needs path; or repo, name and version"),
        ({"chart": {"oci": "oci://example.com/a", "version": "^1.2"}}, "is not one exact version"),
        ({"chart": {"repo": "https://u:p@example.com", "name": "a", "version": "1.0.0"}}, "no credentials"),
        ({"rollingUpdate": {"batchSize": 0}}, "would never advance"),
        ({"rollingUpdate": {"batchSize": "half"}}, "must be a count, or a percentage"),
        ({"tolerance": 1}, "takes a tolerance with onFailure: continue"),
    ],
)
def test_an_invalid_app_spec_is_rejected_with_its_cause(settings, expected_message):
    with pytest.raises(TenantryError, match=re.escape(expected_message)):
        build_app(**settings)


@pytest.mark.parametrize(
    ("batch_size", "expected"), [("1", [1, 1, 1, 1]), ("50%", [1, 2, 1]), ("10%", [1] * 4), ("9", [1, 3])]
)
def test_batches_never_span_waves(batch_size, expected):
    _, targets = build_app(rollingUpdate={"waves": ["region=us"]})
    batches = list(split_into_batches([(target, str(target)) for target in targets], batch_size, 4))
    assert batches[0] == ["us:shop"]
    assert list(map(len, batches)) == expected


def test_an_invalid_chart_archive_is_rejected():
    with pytest.raises(TenantryError, match="not a valid"):
        assert Chart(b"<html>").files


def test_a_generated_value_is_preserved_in_a_list_with_an_added_element():
    def build_output(*variables):
        env = [{"name": name, "value": value} for name, value in variables]
        return RenderOutput([Document(build_deployment("web", None, container={"env": env}), "web.yaml")], [])

    live = build_output(("DEBUG", "1"), ("TOKEN", "live"))
    first, second = build_output(("TOKEN", "first")), build_output(("TOKEN", "second"))
    assert preserve_generated_values(live, first, second) == build_output(("TOKEN", "live"))
