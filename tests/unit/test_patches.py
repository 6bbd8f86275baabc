"""Patches, with the real Kustomize. kubectl gives the expected results."""

import asyncio
import json
import subprocess

import pytest
import yaml

from components.framework.transform_spec import TransformSpec
from components.spec import validate_spec
from tenantry import toolchain
from tenantry.errors import TenantryError
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.manifests.documents import Document, parse_manifest
from tenantry.kube.model.objects import NAMESPACES
from tenantry.render import strategic_merge
from tenantry.render.pipeline import Pipeline, Transform
from tests.support.objects import (
    build_config_map,
    build_deployment,
    build_namespace,
    build_object,
    build_widget,
)

DISCOVERY = Discovery({NAMESPACES.group_kind: [NAMESPACES]}, cluster="eu")
ENV = [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]
OBJECTS = [
    build_deployment("web", "shop", container={"env": ENV}, replicas=2),
    build_widget("a", "web", "shop") | {"spec": {"items": [{"name": "a"}], "kept": True}},
    build_object("v1", "Secret", "web", "shop", stringData={"key": "old"}),
]
LABEL = {"metadata": {"labels": {"patched": "true"}}}


def patch_objects(objects, *patches):
    async def run_pipeline():
        transform = Transform(
            "manifests.a", None, validate_spec(TransformSpec, {"patches": patches}, "").build_patches()
        )
        pipeline = Pipeline(transform, "shop", DISCOVERY, strategic_merge.StrategicMerger())
        return await pipeline.process_documents(Document(body, "a.yaml:1") for body in objects)

    return [body for body, _ in asyncio.run(run_pipeline())]


def patch_container(**fields):
    return {"spec": {"template": {"spec": {"containers": [{"name": "main", **fields}]}}}}


PATCH_SEQUENCES = {
    "lists": [
        (
            "Deployment",
            patch_container(env=[{"name": "B", "$patch": "delete"}, {"name": "C", "value": "on"}]),
        ),
        ("Widget", {"spec": {"items": [{"name": "b"}]}}),
    ],
    "mixed": [
        ("Deployment", {"spec": {"replicas": None, "paused": True}}),
        ("Deployment", [{"op": "add", "path": "/metadata/annotations/a~1b", "value": "1e3"}]),
        ("Deployment", [{"op": "copy", "from": "/metadata/name", "path": "/spec/template/spec/hostname"}]),
        ("Deployment", patch_container(args=["0123", "yes", "é\n"])),
    ],
    "secret": [
        ("Secret", [{"op": "replace", "path": "/stringData/key", "value": "new"}]),
        ("Secret", {"stringData": {"other": "x"}}),
        ("Widget", {"$patch": "delete"}),
    ],
}


@pytest.mark.parametrize("sequence", PATCH_SEQUENCES.values(), ids=PATCH_SEQUENCES)
def test_patches_give_the_same_objects_as_kubectl_kustomize(tmp_path, sequence):
    identity = {"apiVersion": "v1", "kind": "Unused", "metadata": {"name": "unused"}}
    reference_patches = [
        {
            "target": {"kind": kind},
            "patch": json.dumps(identity | patch if isinstance(patch, dict) else patch),
        }
        for kind, patch in sequence
    ]
    kustomization = {"resources": ["a.yaml"], "patches": reference_patches, "sortOptions": {"order": "fifo"}}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
    (tmp_path / "a.yaml").write_text(yaml.safe_dump_all(OBJECTS))
    output = subprocess.check_output([toolchain.find_binary("kubectl"), "kustomize", tmp_path])

    actual = patch_objects(OBJECTS, *({"target": {"kind": kind}, "patch": patch} for kind, patch in sequence))

    assert actual == [body for body, _ in parse_manifest(output, "")]


def test_a_patched_value_has_its_own_type_and_not_that_of_the_old_one():
    old, new = {"a": "80", "b": 1, "c": "true", "d": 1}, {"a": 80, "b": "1e3", "c": False, "d": 2**62 + 1}
    [body] = patch_objects([OBJECTS[1] | {"spec": old}], {"target": {}, "patch": {"spec": new}})
    assert json.dumps(body["spec"]) == json.dumps(new)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"name": "a.b"}, [0, 1]),
        ({"namespace": "shop"}, [0, 2]),
        ({"kind": "Namespace", "group": ""}, [3]),
        ({"labels": {"tier": "web"}}, [2]),
        ({"kind": "ConfigMap", "labelSelector": "tier notin (web)"}, [0, 1]),
    ],
)
def test_a_target_selects_by_exact_values(target, expected):
    objects = [
        build_config_map("a.b", None),
        build_config_map("a.b", "blog"),
        build_config_map("a-b", "shop", {"labels": {"tier": "web"}}),
        build_namespace("shop"),
    ]
    bodies = patch_objects(objects, {"target": target, "patch": [{"op": "add", "path": "/x", "value": 1}]})
    assert [index for index, body in enumerate(bodies) if "x" in body] == expected


def test_many_objects_share_a_process_and_keep_their_order(monkeypatch):
    build_counts, build = [], strategic_merge.build_from_contents
    monkeypatch.setattr(
        strategic_merge, "build_from_contents", lambda *a: build_counts.append(1) or build(*a)
    )
    objects = [build_config_map("same", f"n{index}") for index in range(150)]

    bodies = patch_objects(objects, {"target": {}, "patch": LABEL}, {"target": {}, "patch": "data: {a: b}"})

    assert bodies == [
        build_config_map("same", f"n{index}", LABEL["metadata"], key="value", a="b") for index in range(150)
    ]
    assert len(build_counts) <= 4


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (
            {"target": {"name": "wep"}, "patch": LABEL},
            r"patches\[1\] on cluster eu matches no object: .* 'wep'",
        ),
        (
            {"patch": [{"op": "remove", "path": "/spec/x"}]},
            r"operation 0 \(remove /spec/x\): .* no such field",
        ),
        ({"patch": [{"op": "test", "path": "/stringData/key", "value": "x"}]}, "has another value"),
        ({"patch": [{"op": "replace", "path": "/metadata/name", "value": "x"}]}, "cannot change the group"),
        (
            {"patch": {"metadata": {"labels": ["a"]}}},
            r"patches\[1\] on cluster eu cannot be applied to Secret",
        ),
        ({"patch": {"stringData": {"a": "\x7f"}}}, "control characters"),
        ({"patch": {"op": "remove", "path": "/a"}}, "as an item of a list"),
        ({"patch": [{"op": "add", "path": "a"}]}, "needs a JSON pointer"),
        ({"patch": [{"op": "add", "path": "/a"}]}, "needs the key value"),
        ({"patch": {"metadata": {"name": "other"}}}, "cannot change the apiVersion, namespace or name"),
        ({"patch": {"$patch": "replace"}}, "only .*delete"),
        (
            {"target": {"kind": "Deployment"}, "patch": patch_container(env=[{"nmae": "C"}])},
            "drops the key nmae",
        ),
        ({"patch": "a: [b"}, "cannot be parsed"),
    ],
)
def test_an_invalid_patch_is_named_and_quotes_no_object(patch, message):
    with pytest.raises(TenantryError, match=message) as raised:
        patch_objects(
            OBJECTS, {"target": {"kind": "Widget"}, "patch": LABEL}, {"target": {"kind": "Secret"}} | patch
        )
    assert "old" not in str(raised.value)


def test_a_merge_keeps_the_annotations_and_ports_that_kustomize_drops():
    ports = [{"name": "udp", "containerPort": 53, "protocol": "UDP"}, {"name": "tcp", "containerPort": 53}]
    body = build_deployment("dns", None, container={"ports": ports})
    annotations = {"config.kubernetes.io/local-config": "true", "config.kubernetes.io/origin": "a"}
    body["metadata"]["annotations"] = annotations

    [patched] = patch_objects(
        [body], {"target": {}, "patch": patch_container(ports=[ports[1] | {"hostPort": 53}])}
    )

    assert patched["metadata"] == body["metadata"]
    patched_ports = patched["spec"]["template"]["spec"]["containers"][0]["ports"]
    assert sorted(patched_ports, key=len) == [ports[0], ports[1] | {"hostPort": 53, "protocol": "TCP"}]


@pytest.mark.parametrize(
    "patch", [{"spec": {"a": {"y": 1}}}, [{"op": "add", "path": "/spec/a/y", "value": 1}]]
)
def test_a_patch_does_not_reach_an_alias_of_its_field(patch):
    shared = {"x": 1}
    [body] = patch_objects(
        [OBJECTS[1] | {"spec": {"a": shared, "b": shared}}], {"target": {}, "patch": patch}
    )
    assert body["spec"] == {"a": {"x": 1, "y": 1}, "b": {"x": 1}}
    assert shared == {"x": 1}


def test_an_optional_patch_may_match_nothing():
    assert len(patch_objects(OBJECTS, {"target": {"name": "none"}, "patch": LABEL, "optional": True})) == 3
