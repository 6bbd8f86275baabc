"""`tenantry:include`: merging, errors, and files as editors save them."""

import pytest

from tenantry.errors import TenantryError
from tests.support.config_drivers import CLUSTERS, fake_pulumi_config, load_stack

APP = """apps:
  web:
    chart: {oci: "oci://example.com/web", version: 1.0.0}
    targets: ["eu:shop"]
    answers:
      - {cluster: eu, values: {a: 1}}
      - values: {tag: v1, text: "é"}
"""
SET = "manifests:\n  base: {clusters: {role: tenants}, files: [a.yaml]}\n"


@pytest.fixture
def load_includes(tmp_path, monkeypatch):
    """A function that writes files to the included directory, and returns the stack's spec."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shared").mkdir()

    def load_files(overrides="", **content_by_name):
        for name, content in content_by_name.items():
            (tmp_path / f"shared/{name}.yaml").write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        stack_yaml = f"{CLUSTERS}  tenantry:include: [shared]\n{overrides}"
        (tmp_path / "Pulumi.test.yaml").write_text(stack_yaml)
        return load_stack(tmp_path, fake_pulumi_config(stack_yaml))

    return load_files


def test_the_stack_file_overrides_values_and_replaces_lists_and_selectors(load_includes):
    overrides = """  tenantry:apps:
    web: {chart: {version: 2.0.0}, targets: ["eu:blog"], answers: [{values: {tag: v2}}]}
  tenantry:manifests: {base: {clusters: {region: eu}}}
"""
    stack = load_includes(
        overrides, a=APP, b=f"{SET}---\napps: {{web: {{timeout: 5, chart: {{version: 1.0.0}}}}}}"
    )

    app = stack.apps["web"]
    assert (app.chart.oci, app.chart.version, app.timeout) == ("oci://example.com/web", "2.0.0", 5)
    assert [target.project for target in app.targets] == ["eu:blog"]
    assert [(item.cluster, item.values) for item in app.answers] == [
        (None, {"tag": "v2", "text": "é"}),
        ("eu", {"a": 1}),
    ]
    assert stack.manifests["base"].clusters.match_labels == {"region": "eu"}


@pytest.mark.parametrize(
    "content",
    [
        APP.replace("\n", "\r\n"),
        APP.encode("utf-8-sig"),
        APP.encode("utf-16"),
        f"---\n{APP.rstrip()}",
        f"{APP}---\n# nothing\n",
        f"{APP}manifests:\n",
        "x-tag: &tag {tag: v1}\n" + APP.replace("tag: v1,", "<<: *tag,"),
    ],
)
def test_a_file_gives_the_same_result_however_it_is_saved(load_includes, content):
    assert load_includes(a=content, b="# only a comment\n") == load_includes(a=APP)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "\n\napps: {web: {chart: {version: 2.0.0}}}",
            r"shared/a.yaml:3 and shared/b.yaml:3 give tenantry:apps.web.chart.version",
        ),
        ("apps: {web: {answers: [{values: {tag: v2}}]}}", r"a.yaml:7 and shared/b.yaml:1 .*values.tag"),
        ("apps:\n  web:\n    timout: 5", "shared/b.yaml:3: tenantry:apps.web.timout is not a known key"),
        ("manifests:\n  a:\n    files: [a]", "shared/b.yaml:2: tenantry:manifests.a.clusters is missing"),
        ("apps: {web: {answers: [{values: {b: no}}]}}", "shared/b.yaml:1: .*values.b is no"),
        ("apps: {web: {answers: [{values: {b: {secure: x}}}]}}", "b.yaml:1: .* is a Pulumi secret"),
        ("apps:\n  web: {}\n  web: {}", "b.yaml:3: web is a duplicate key"),
        ("config:\n  tenantry:apps: {}", "b.yaml:1: config is not a section"),
        ("include: [a]", "b.yaml:1: an included file cannot include others"),
        ("- apps", "b.yaml:1: an included file must be a map"),
        ("apps:\n\tweb: {}", "b.yaml:2: .* indented with a tab"),
        ("\n", "b.yaml, in tenantry:include, is empty"),
    ],
)
def test_an_error_names_the_file_and_the_line(load_includes, content, message):
    with pytest.raises(TenantryError, match=message):
        load_includes(a=APP, b=content)


def test_an_empty_directory_and_a_key_without_its_prefix_are_errors(load_includes):
    with pytest.raises(TenantryError, match=r"has no .* file in shared"):
        load_includes()
    with pytest.raises(TenantryError, match="The nearest is tenantry:include"):
        load_includes("  include: [other]\n", a=APP)


def test_the_stack_file_overrides_an_answer_in_any_form_and_hides_no_repeated_scope(load_includes):
    included = """apps:
  web: {answers: [{values: {a.b: 1, c: {d: 1, e: 1}}, stringValues: {f: x}}, {values: {g: 1}}]}
"""
    overrides = """  tenantry:apps:
    web: {chart: {path: c}, targets: ["eu:a"], answers: [{values: {a: {b: 2}, c.d: 2, f: 2}}]}
"""
    answers = load_includes(overrides, a=included).apps["web"].answers
    assert [(answer.values, answer.string_values) for answer in answers] == [
        ({"a": {"b": 2}, "c.d": 2, "f": 2, "c": {"e": 1}}, {}),
        ({"g": 1}, {}),
    ]
