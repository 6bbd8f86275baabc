"""Applies seeded sequences of edits, adoptions and hand edits with the engine and with client-side kubectl.

`--differential-seeds N` sets the number of seeds. Each has one object of each kind, named `seed-<number>`.
"""

import json
import re
from dataclasses import dataclass
from random import Random

from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.diff.fields import ABSENT, diff_objects, find_differences
from tenantry.kube.model.change import Action
from tenantry.kube.model.field_managers import LAST_APPLIED_ANNOTATION
from tenantry.kube.model.objects import ObjectRef, with_metadata
from tests.support import generated_objects
from tests.support.engine import build_declaration

STEP_COUNT = 6
APPLY_OPTIONS = ("--validate=false", "--openapi-patch=false")  # each parses a schema for every object
SEEDS_PER_TEST = 20  # they share each run of kubectl and of the engine
# The server allocates these, or derives them from the UID.
ALLOCATED_KEYS = (
    "clusterIP",
    "clusterIPs",
    "nodePort",
    "controller-uid",
    "batch.kubernetes.io/controller-uid",
)
# kubectl cannot make some valid changes. These fields are then overwritten for it, and a Job is recreated.
OVERWRITTEN_FIELD_BY_KIND = {"Service": "ports", "StatefulSet": "updateStrategy", "Deployment": "strategy"}


def pytest_generate_tests(metafunc):
    seed_count = metafunc.config.getoption("differential_seeds")
    ranges = [
        range(start, min(start + SEEDS_PER_TEST, seed_count))
        for start in range(0, seed_count, SEEDS_PER_TEST)
    ]
    metafunc.parametrize("seeds", ranges, ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")


@dataclass
class Sequence:
    """The history of one object. Before `adoption_step`, kubectl manages the engine's copy too."""

    kind: str
    name: str
    random: Random
    adoption_step: int
    choices: dict

    @property
    def key(self):
        return self.kind, self.name


def generate_sequence(seed, kind):
    random = Random(f"{seed} {kind}")
    choices = generated_objects.generate_choices(kind, random)
    return Sequence(kind, f"seed-{seed}", random, random.choice([0, 0, 1, 2, 3]), choices)


class Cluster:
    """Reads and hand-edits the generated objects, and applies them with kubectl."""

    def __init__(self, engine, kubectl, group):
        self.engine, self.kubectl = engine, kubectl
        groups = {
            "Deployment": "apps",
            "StatefulSet": "apps",
            "Job": "batch",
            "Widget": f"{group}.example.com",
        }
        discovery = engine.run_with_client(discover_resources)
        self.apis = {
            kind: discovery.get_preferred_resource((groups.get(kind, ""), kind))
            for kind in generated_objects.CHOICES_BY_KIND
        }

    def read_objects(self, namespace):
        async def list_all(client):
            return [
                item for api in self.apis.values() for item in (await client.list_objects(api, namespace))[0]
            ]

        return {
            (item["kind"], item["metadata"]["name"]): item for item in self.engine.run_with_client(list_all)
        }

    def edit_objects(self, namespace, patch_by_key, manager="kubectl-edit"):
        async def send_patches(client):
            async def send_patch(key):
                path, query = (
                    self.apis[key[0]].build_path(namespace, key[1]),
                    {"fieldManager": manager},
                )
                await client.send_request(
                    "PATCH", path, patch_by_key[key], query=query, content_type="application/json-patch+json"
                )

            await run_for_each(patch_by_key, send_patch)

        self.engine.run_with_client(send_patches)

    def apply_with_kubectl(self, namespace, body_by_key):
        def run_kubectl(command, keys, *options):
            items = json.dumps(
                {"apiVersion": "v1", "kind": "List", "items": [body_by_key[key] for key in keys]}
            )
            return self.kubectl.run(command, "-n", namespace, "-f", "-", *options, stdin=items)

        output = run_kubectl("apply", body_by_key, *APPLY_OPTIONS).stdout if body_by_key else ""
        applied_keys = set(re.findall(r"(?m)^(\w+)\S*/(\S+)", output))
        if not (
            rejected_keys := [key for key in body_by_key if (key[0].lower(), key[1]) not in applied_keys]
        ):
            return
        patch_by_key = {}
        for kind, name in rejected_keys:
            if field := OVERWRITTEN_FIELD_BY_KIND.get(kind):
                value = body_by_key[kind, name]["spec"].get(field)
                patch_by_key[kind, name] = [{"op": "add", "path": f"/spec/{field}", "value": value}]
        self.edit_objects(namespace, patch_by_key, "kubectl-client-side-apply")
        if job_keys := [key for key in rejected_keys if key[0] == "Job"]:
            assert not run_kubectl("delete", job_keys).returncode
        result = run_kubectl("apply", rejected_keys, *APPLY_OPTIONS)
        assert not result.returncode, result.stderr


def get_content(live):
    """Return the parts of `live` in which the two tools must agree."""

    def strip_keys(value):
        if isinstance(value, dict):
            is_excluded = re.compile(rf"tenantry/|kubectl\.|deployment\.|({'|'.join(ALLOCATED_KEYS)})$").match
            return {key: strip_keys(item) for key, item in value.items() if not is_excluded(key)}
        return [strip_keys(item) for item in value] if isinstance(value, list) else value

    metadata = {key: live["metadata"].get(key) for key in ("labels", "annotations")}
    return strip_keys({"metadata": metadata, "spec": live.get("spec"), "data": live.get("data")})


def list_differences(actual, expected, body):
    """Return the fields in which `actual` differs from `expected`, which kubectl made of `body`."""
    differences = find_differences(get_content(actual), get_content(expected))
    # kubectl creates an empty map or list in a custom resource, but an update does not add one.
    return [
        (path, str(actual_value), str(expected_value))
        for path, _, actual_value, expected_value in differences
        if not (body["kind"] == "Widget" and actual_value in ({}, [], {"a": {}}) and expected_value is ABSENT)
    ]


def list_field_changes(fields):
    """Return `fields` without the last applied configuration, and the node ports of a dry run."""
    return sorted(
        re.sub(r"(nodePort\W+(\(none\)\W+)?)\d+", r"\1", f"{field.path}: {field.old} => {field.new}")
        for field in fields
        if LAST_APPLIED_ANNOTATION not in field.path
    )


def assert_plan_equals_changes(changes, before, after, step):
    change_by_key = {(change.ref.kind, change.ref.name): change for change in changes}
    for key, live in after.items():
        change, old = change_by_key.get(key), before.get(key)
        if not old or old["metadata"]["uid"] != live["metadata"]["uid"]:
            assert change.action is (Action.REPLACE if old else Action.CREATE), (step, key)
        else:
            actual_fields = diff_objects(ObjectRef.from_object(live), old, live)
            assert list_field_changes(change.fields if change else ()) == list_field_changes(actual_fields), (
                step,
                key,
            )


def test_the_engine_agrees_with_kubectl(engine, hub, name, seeds):
    own_namespace, reference_namespace = f"{name}-engine", f"{name}-kubectl"
    hub.create(generated_objects.build_widget_crd(name))
    hub("wait", f"crd/widgets.{name}.example.com", "--for=condition=Established")
    for namespace in (own_namespace, reference_namespace):
        hub("create", "namespace", namespace)
    cluster = Cluster(engine, hub, name)
    sequences = [generate_sequence(seed, kind) for seed in seeds for kind in cluster.apis]

    for step in range(STEP_COUNT):
        body_by_key, patch_by_key = {}, {}
        for sequence in sequences:
            if step and sequence.random.random() < 0.4:
                patch_by_key[sequence.key] = generated_objects.generate_hand_edit(
                    sequence.kind, sequence.random
                )
            choices = generated_objects.edit_choices(sequence.kind, sequence.choices, sequence.random)
            # An adoption does not replace a Job to remove a field: see test_field_ownership.py.
            is_job_adoption = sequence.kind == "Job" and step == sequence.adoption_step
            sequence.choices = choices | ({"env": sequence.choices["env"]} if is_job_adoption else {})
            body_by_key[sequence.key] = generated_objects.build_generated_object(
                *sequence.key, name, sequence.choices
            )
        for namespace in (own_namespace, reference_namespace):
            cluster.edit_objects(namespace, patch_by_key)
        owned_keys = {sequence.key for sequence in sequences if sequence.adoption_step <= step}
        cluster.apply_with_kubectl(reference_namespace, body_by_key)
        cluster.apply_with_kubectl(
            own_namespace, {key: body for key, body in body_by_key.items() if key not in owned_keys}
        )
        bodies = [with_metadata(body_by_key[key], namespace=own_namespace) for key in sorted(owned_keys)]
        declaration = build_declaration(bodies, adopt=True, wait=False)

        before = cluster.read_objects(own_namespace)
        changes = engine.up(main=declaration)
        after, expected = cluster.read_objects(own_namespace), cluster.read_objects(reference_namespace)

        assert_plan_equals_changes(changes, before, after, step)
        differences = {
            key: list_differences(after[key], expected[key], body_by_key[key]) for key in owned_keys
        }
        assert {key: fields for key, fields in differences.items() if fields} == {}, step
        assert not any(LAST_APPLIED_ANNOTATION in after[key]["metadata"]["annotations"] for key in owned_keys)
        assert engine.preview(main=declaration) == [], step

    hub(
        "delete",
        f"namespace/{own_namespace}",
        f"namespace/{reference_namespace}",
        f"crd/widgets.{name}.example.com",
        "--wait=false",
    )
