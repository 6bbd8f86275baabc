import pytest
import yaml

from tenantry.kube.diff.fields import diff_objects
from tenantry.kube.diff.formatting import format_plan
from tenantry.kube.model.change import Change, FieldChange
from tenantry.kube.model.objects import ApiResource, ObjectRef
from tenantry.kube.model.operations import Create, Update

CONFIG_MAPS = ApiResource("", "v1", "ConfigMap", "configmaps", True)


def format_field_changes(kind, old, new):
    before, after = (
        yaml.safe_load(f"{{metadata: {{name: a}}, {fields_yaml}}}") for fields_yaml in (old, new)
    )
    fields = diff_objects(ObjectRef("", kind, "n", "a"), before, after)
    return [f"{field.location} | {field.old} | {field.new}" for field in fields]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("spec: {a: 1}, status: {b: 1}", "spec: {a: 1}, status: {b: 2}", []),
        ("spec: {a: {b: 1}}", "spec: {a: {b: true}}", ["spec.a.b | 1 | true"]),
        ("spec: {a: 1}", "spec: {'b c': '1'}", ["spec.a | 1 | (none)", 'spec["b c"] | (none) | "1"']),
        (
            "l: [{name: a, v: 1}, {name: b}]",
            "l: [{name: b}, {name: a, v: 2}]",
            ['l (order) | ["a", "b"] | ["b", "a"]', "l[a].v | 1 | 2"],
        ),
        ("l: [a, b, c]", "l: [a, x, b, c]", ['l[1] | (none) | "x"']),
        ('data: {f: "a\\nb\\nc"}', 'data: {f: "a\\nB\\nc"}', ['data.f (line 2) | "b" | "B"']),
    ],
)
def test_field_changes_have_a_location_and_both_values(old, new, expected):
    assert format_field_changes("Thing", old, new) == expected


def test_secret_values_are_redacted():
    assert format_field_changes("Secret", "type: a", "type: a, data: {k: dg==}") == [
        "data.k | (none) | (secret)"
    ]


def test_identical_changes_are_grouped_and_a_different_change_is_listed_separately():
    def build_change(index, new):
        ref = ObjectRef("", "ConfigMap", "n", f"m{index}")
        return Change(Update({}, ""), CONFIG_MAPS, ref, fields=(FieldChange("data.a", "1", new),))

    assert format_plan(
        "eu", [*(build_change(n, "2") for n in range(1000)), build_change(1000, "3")]
    ).splitlines() == [
        "cluster eu: 1,001 to change",
        "~ change 1,000 ConfigMap objects",
        "    n/m0, n/m1, n/m2, n/m3, n/m4 and 995 more",
        "    each: data.a: 1 => 2",
        "~ change ConfigMap n/m1000",
        "    data.a: 1 => 3",
    ]


def test_control_characters_in_a_name_are_escaped():
    plan_text = format_plan(
        "eu", [Change(Create({}, ""), CONFIG_MAPS, ObjectRef("", "ConfigMap", "", "a\x1b[2J\nb"))]
    )
    assert plan_text.splitlines()[1:] == ["+ create ConfigMap a\\x1b[2J\\nb"]


def test_a_long_value_is_truncated_around_the_difference_except_in_a_full_plan(monkeypatch):
    old, new = (f"{'x' * 300}{suffix}" for suffix in "12")
    change = Change(
        Update({}, ""),
        CONFIG_MAPS,
        ObjectRef("", "ConfigMap", "n", "a"),
        fields=(FieldChange("a", old, new),),
    )
    assert format_plan("eu", [change]).endswith(f"a: …{'x' * 25}1 => …{'x' * 25}2")
    monkeypatch.setenv("TENANTRY_PLAN", "full")
    assert format_plan("eu", [change]).endswith(f"a: {old} => {new}")
