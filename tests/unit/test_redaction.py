import json
from base64 import b64encode

import pytest
import yaml

from tenantry.helm.output import RenderOutput
from tenantry.helm.sensitive_fields import compare_with_probe
from tenantry.kube.diff.fields import diff_objects
from tenantry.kube.diff.redaction import Redactor, SensitiveFields
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.change import Change
from tenantry.kube.model.objects import ApiResource, ObjectRef
from tenantry.kube.model.operations import Update
from tenantry.state.encoding import encode_value
from tenantry.state.properties import decode_properties
from tenantry.state.reader import register_unanalyzed_releases
from tenantry.state.redaction import register_properties
from tenantry.state.schema import RolloutsProperties
from tests.support.objects import build_object

API = ApiResource("", "v1", "Thing", "things", True)


def build_thing(spec, name="thing"):
    return build_object(
        "v1", "Thing", name, "shop", spec=yaml.safe_load(spec) if isinstance(spec, str) else spec
    )


def build_secret(*values):
    return build_object(
        "v1", "Secret", "login", "shop", data={value: b64encode(value.encode()).decode() for value in values}
    )


def format_diff(redactor, old_spec, new_spec):
    old, new = build_thing(old_spec), build_thing(new_spec)
    change = Change(
        Update(new, ""),
        API,
        ObjectRef.from_object(new),
        fields=diff_objects(ObjectRef.from_object(new), old, new),
    )
    return [
        f"{field.location}: {field.old} => {field.new}"
        for field in redactor.redact_changes([change])[0].fields
    ]


def build_redactor(rendered_spec, probe_spec):
    outputs = (
        RenderOutput([Document(build_thing(spec), "a.yaml")], []) for spec in (rendered_spec, probe_spec)
    )
    fields = SensitiveFields("digest", *compare_with_probe(*outputs, "host: db, spec: thing"))
    redactor = Redactor()
    register_properties(redactor, {"sensitiveFields": encode_value({"app": {"release": [fields]}})})
    return redactor


@pytest.mark.parametrize(
    ("secret", "message", "expected"),
    [
        ('pa"ss\\word', json.dumps(json.dumps('pa"ss\\word')), '"\\"(secret)\\""'),
        ("@Tr0ub4dor&it's", "%40Tr0ub4dor%26it%27s", "(secret)"),
        ("@Tr0ub4dor&it's", "@Tr0ub4dor\\\\u0026it's", "(secret)"),
        ("@Tr0ub4dor&it's", "@Tr0ub4dor&it''s", "(secret)"),
        ("-----KEY-----\nMIIEvQIBADANBg\n", "line MIIEvQIBADANBg.", "line (secret)."),
        ("ab", "ab, table", "(secret), table"),
        ("firstword secondword", "firstword\n  secondword", "(secret)\n  (secret)"),
        ("abcdabcd", "abcdabcdabcd", "(secret)"),
        ("secret", "a secret: (secret)", "a (secret): (secret)"),
        ("password-1", b64encode(b"u:password-1").decode(), "dTpw(secret)"),
    ],
)
def test_a_secret_is_redacted_in_each_encoding(secret, message, expected):
    assert Redactor([secret]).redact_text(message) == expected


@pytest.mark.parametrize(
    ("value", "message", "expected"),
    [
        ("hunter2", "password hunter2 is weak", "password (secret) is weak"),
        ("hunter2", "bad data aHVudGVyMg==", "bad data (secret)"),
        ("long-password", "db://u:long-password@host", "db://u:(secret)@host"),
        ("db://app:p%40ss-word@db/x", "rejected p@ss-word for app", "rejected (secret) for app"),
        ("host: main\napi_token: abc123\n", "bad abc123 on main", "bad (secret) on main"),
        ("1", '1 to change: pin "1"', "1 to change: pin (secret)"),
        ("true", "set adopt to true", "set adopt to true"),
        ("shop", "+ create Secret shop/login", "+ create Secret shop/login"),
    ],
)
def test_secret_data_is_redacted_in_messages_except_in_names_and_counts(value, message, expected):
    redactor = Redactor()
    redactor.add_objects([build_secret(value)])
    assert redactor.redact_text(message) == expected


def test_secret_data_is_redacted_in_the_fields_of_other_objects():
    redactor = Redactor()
    redactor.add_objects([build_secret("shop", "a=1\nb=2")])
    old, new = {"user": "x", "file": "a=1\nb=0", "size": 1}, {"user": "shop", "file": "a=1\nb=2", "size": 2}
    assert format_diff(redactor, old, new) == [
        "spec.user: (secret) => (secret)",
        "spec.file: (secret) => (secret)",
        "spec.size: 1 => 2",
    ]


def test_a_multi_line_secret_with_short_lines_is_fully_redacted():
    diff = format_diff(Redactor(["u=a\np=1\nq=2"]), {"file": "u=a\np=1\nq=2"}, {"file": "u=b\np=1\nq=3"})
    assert diff == ["spec.file: (secret) => (secret)"]


@pytest.mark.parametrize(
    ("rendered", "probe", "live", "expected"),
    [
        (
            "{pin: 12, size: 2}",
            "{pin: 23, size: 2}",
            "{pin: 7, size: 1}",
            ["spec.pin: (secret) => (secret)", "spec.size: 1 => 2"],
        ),
        (
            "{args: [-v, -p=A]}",
            "{args: [-v, -p=B]}",
            "{args: [-p=OLD]}",
            ["spec.args[0]: (secret) => (secret)", "spec.args[1]: (none) => (secret)"],
        ),
        ("{db: {pin: A}}", "{db: {pin: B}}", "{}", ["spec.db: (none) => (secret)"]),
        (
            "{env: [{name: P, v: A}, {name: Q, v: b}]}",
            "{env: [{name: P, v: B}, {name: Q, v: b}]}",
            "{env: [{name: P, v: Z}, {name: Q, v: a}]}",
            ["spec.env[P].v: (secret) => (secret)", 'spec.env[Q].v: "a" => "b"'],
        ),
        (
            "{keys: {TOKEN: 1}}",
            "{keys: {UPLFO: 1}}",
            "{keys: {}}",
            ["spec.keys.(secret): (none) => (secret)"],
        ),
    ],
)
def test_a_field_that_depends_on_a_secret_is_redacted_on_both_sides(rendered, probe, live, expected):
    assert format_diff(build_redactor(rendered, probe), live, rendered) == expected


def test_a_transformed_secret_is_redacted_in_messages():
    redactor = build_redactor({"file": "host: db\npin: DROWSSAP"}, {"file": "host: db\npin: ESPXTTBQ"})
    assert redactor.redact_text('invalid "host: db\\npin: DROWSSAP"') == 'invalid "host: db\\n(secret)"'


@pytest.mark.parametrize(
    ("rendered", "probe", "message", "expected"),
    [
        ("{image: host/decoded1}", "{}", "pulling host/decoded1", "pulling host/(secret)"),
        ("{token: parsed-pw}", "{token: null}", "token parsed-pw", "token (secret)-pw"),
        ("{pin: 918273}", "{pin: 29384}", "got Value:918273", "got Value:(secret)"),
        ("{auth: 'true'}", "{auth: 'false'}", 'enabled: "true"', 'enabled: "true"'),
    ],
)
def test_tokens_derived_from_a_secret_are_redacted_in_messages(rendered, probe, message, expected):
    assert build_redactor(rendered, probe).redact_text(message) == expected


def test_objects_missing_from_the_probe_and_derived_names_are_sensitive():
    rendered = RenderOutput(
        [Document(build_thing({}, "only"), "a.yaml"), Document(build_thing({}, "db-1f3a"), "b.yaml")], []
    )
    key_paths, values = compare_with_probe(
        rendered,
        RenderOutput([Document(build_thing({}, "db-99c0"), "b.yaml")], []),
        "only shop thing apiVersion kind metadata name namespace spec",
    )
    assert [(ref.name, key_path) for ref, key_path in key_paths] == [
        ("only", ()),
        ("db-1f3a", ("metadata", "name")),
    ]
    assert values == ["1f3a", "db-1f3a"]


@pytest.mark.parametrize(
    ("stored_properties", "expected"),
    [({}, "(secret) => (secret)"), ({"sensitiveFields": encode_value({})}, "1 => 2")],
)
def test_a_state_without_sensitive_fields_fully_redacts_an_app_with_a_secret(stored_properties, expected):
    redactor, histories = Redactor(), {"web": {"revisions": [{"secrets": ["planted"]}]}}
    clusters = {"web": {"eu": {"objects": encode_value([build_thing({})])}}}
    rollouts = {
        "secrets": encode_value(["planted"]),
        "histories": encode_value(histories),
        "clusters": clusters,
    }
    register_unanalyzed_releases(
        redactor, decode_properties(rollouts | stored_properties, RolloutsProperties)
    )
    assert format_diff(redactor, {"size": 1}, {"size": 2}) == [f"spec.size: {expected}"]
