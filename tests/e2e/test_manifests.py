"""A manifest set reads files and directories, and applies them to its clusters."""

import json

from tests.support.objects import build_config_map, build_crd


def test_files_and_directories_are_applied_to_named_and_selected_clusters(project, hub, eu, name):
    project.clusters["eu"] = {"context": eu.context, "labels": {"region": "eu", "canary": True}}
    project.write_manifest("directory/a.yml", build_config_map(f"{name}-a", None))
    project.write_manifest("directory/nested/b.yaml", build_config_map(f"{name}-b", None))
    (project.directory / "directory/README.md").write_text("not a manifest")
    (project.directory / "c.json").write_text(json.dumps(build_crd(name)))
    manifest_sets = {
        "named": {"clusters": ["hub"], "files": ["directory", "c.json"]},
        "selected": {
            "clusters": {"canary": True},
            "files": ["directory"],
            "recursive": True,
            "namespace": "kube-public",
        },
    }
    project.configure_stack(manifests=manifest_sets)

    assert "directory/nested is skipped, as manifests.named.recursive is false" in project.up()

    assert hub.get("configmap", f"{name}-a")
    assert hub.get("crd", f"widgets.{name}.example.com")
    assert not hub.get("configmap", f"{name}-b")
    assert eu.get("configmap", f"{name}-b", "kube-public")
    project.configure_stack(manifests={"named": manifest_sets["named"]})
    project.up()
    assert not eu.get("configmap", f"{name}-b", "kube-public")
    assert hub.get("configmap", f"{name}-a")
