"""An invalid stack fails before any write. `Project.run_pulumi` asserts that no traceback is printed."""

import re

from tests.support.objects import build_config_map


def test_a_misspelled_section_or_a_missing_file_is_an_error_and_not_a_deletion(project, hub, ns):
    project.declare_objects(build_config_map("a", ns))
    project.up()
    valid_config = project.stack_file.read_text()

    project.stack_file.write_text(valid_config.replace(":manifests", ":manifest"))
    output = project.up(fails=True)
    assert "tenantry:manifest is not a known key. The nearest is manifests" in output

    project.stack_file.write_text(re.sub(r"(?m)^  (tenantry:manifests)", r"\1", valid_config))
    assert "tenantry:manifests is outside config:" in project.up(fails=True)

    project.write_manifest("main.yaml")
    project.configure_stack(
        manifests={key: {"clusters": ["hub"], "files": [f"{key}.yaml"]} for key in ("main", "missing")}
    )
    output = project.up(fails=True)
    assert "manifests.main.files has no objects" in output
    assert "missing.yaml cannot be read: No such file or directory" in output
    assert hub.get("configmap", "a", ns)


def test_a_duplicate_object_fails_the_update_with_both_source_locations(project, hub, ns):
    first_file = project.write_manifest("a.yaml", build_config_map("x", ns), build_config_map(ns, None))
    second_file = project.write_manifest("b.yaml", build_config_map(ns, "default"))
    project.configure_stack(
        manifests={
            "a": {"clusters": ["hub"], "files": [first_file]},
            "b": {"clusters": ["hub"], "files": [second_file]},
        }
    )

    output = project.up(fails=True)

    assert f"error: cluster hub: ConfigMap default/{ns} " in output
    assert "a.yaml:9, set a" in output
    assert "b.yaml:1, set b" in output
    assert not hub.get("configmap", "x", ns)


def test_an_error_in_a_later_component_prints_no_coroutine_warning(project):
    project.configure_stack(
        manifests={"main": {"clusters": ["hub"], "objects": [build_config_map("a", None)]}},
        usageProfiles={"p": {"clusters": ["hub"], "manifest": "missing.yaml"}},
    )

    output = project.preview(fails=True)

    assert "missing.yaml cannot be read" in output
    assert "coroutine" not in output
