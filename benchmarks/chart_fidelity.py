"""Compare the live objects of each chart in a directory, with default values, with those of `helm install`.

Helm installs the charts in turn on one cluster, and Tenantry on another. The exit code is 1 if any differ.
"""

import argparse
import asyncio
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import PULUMI_UP, Harness, create_harness
from benchmarks.table import print_heading, print_row
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.manifests.documents import parse_manifest
from tenantry.kube.manifests.normalize import SERVER_METADATA
from tenantry.kube.model import ownership
from tenantry.kube.model.json_values import KeyPath, walk_values
from tenantry.kube.model.objects import NAMESPACE, Object, ObjectRef
from tenantry.rollout.release_record import is_release_record_or_hook

TENANTRY_CLUSTER, HELM_CLUSTER = "hub", "eu"
OWNERSHIP_PREFIXES = ("tenantry/", "mcapp", "meta.helm.sh/", "app.kubernetes.io/managed-by")
# Each cluster assigns these itself.
ASSIGNED_KEYS = {
    *("clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"),
    *("volumeName", "controller-uid", "service-account.uid"),
}


def list_charts(directory: Path) -> list[Path]:
    """Return the chart directories and archives in `directory`."""
    entries = sorted(directory.resolve().iterdir())
    return [entry for entry in entries if entry.suffix == ".tgz" or (entry / "Chart.yaml").is_file()]


def read_chart_metadata(harness: Harness, chart: Path) -> Object:
    metadata: Object = yaml.load(harness.read_output("helm", "show", "chart", chart), yaml.BaseLoader)
    return metadata


def index_fields(body: Object) -> dict[KeyPath, Any]:
    """Return the scalars of `body` by path, except its status, and what the owner or the cluster adds."""
    if body.get("type") == "kubernetes.io/service-account-token":
        body = body | {"data": sorted(body.get("data", {}))}  # the cluster issues the values
    return {
        path: value
        for path, value in walk_values(body)
        if not isinstance(value, dict | list)
        and path[0] != "status"
        and not (path[0] == "metadata" and path[1] in SERVER_METADATA)
        and not (path[0] == "metadata" and str(path[-1]).startswith(OWNERSHIP_PREFIXES))
        and ASSIGNED_KEYS.isdisjoint(str(key).rpartition("/")[2] for key in path)
    }


def find_generated_paths(harness: Harness, chart: Path, name: str) -> set[tuple[str, str, KeyPath]]:
    """Return the kind, the name and the path of each field that differs between two renders by Helm."""
    renders = []
    for delay_seconds in (1, 0):  # a chart can render the time
        manifest = harness.read_output("helm", "template", name, chart, "-n", name, "--no-hooks")
        renders.append(
            {
                (body["kind"], body["metadata"]["name"], path): value
                for body, _ in parse_manifest(manifest.encode(), name)
                for path, value in index_fields(body).items()
            }
        )
        time.sleep(delay_seconds)
    return {key for key, value in renders[0].items() if renders[1].get(key) != value}


def read_helm_objects(harness: Harness, chart: Path, name: str) -> dict[ObjectRef, Object]:
    """Return the live objects of the Helm release `name`, and those in the crds/ of its `chart`."""
    manifest = harness.read_output(
        "helm", "get", "manifest", name, "-n", name, "--kube-context", HELM_CLUSTER
    )
    manifest += "\n---\n" + harness.read_output("helm", "show", "crds", chart)
    objects = {}
    # kubectl rejects an object in another namespace than that of -n.
    bodies = [body for body, _ in parse_manifest(manifest.encode(), name)]
    for body in bodies:
        body["metadata"].setdefault("namespace", name)
    (harness.project / "objects.json").write_text("\n".join(map(json.dumps, bodies)))
    arguments = ("--context", HELM_CLUSTER, "-f", "objects.json", "--ignore-not-found", "-o", "json")
    output = json.loads(harness.read_output("kubectl", "get", *arguments))
    for live in output.get("items", [output]):
        objects[ObjectRef.from_object(live)] = live
    return objects


async def read_app_objects(harness: Harness, name: str) -> dict[ObjectRef, Object]:
    """Return the live objects of the app `name`, of any kind, except its Namespace, record and hooks."""
    kubeconfig = harness.sandbox.get_environment()["KUBECONFIG"]
    async with Client(Connection(TENANTRY_CLUSTER, TENANTRY_CLUSTER, kubeconfig)) as client:
        apis, query = (
            (await discover_resources(client)).deletable_resources,
            {"labelSelector": f"mcapp={name}"},
        )
        lists = await gather_or_cancel(client.list_objects(api, "", query) for api in apis)
    objects = {
        api.get_ref(item): item | {"apiVersion": api.api_version, "kind": api.kind}
        for api, (items, _) in zip(apis, lists, strict=True)
        for item in items
    }
    return {
        ref: live
        for ref, live in objects.items()
        if ownership.get_owner(ref, live)
        and not is_release_record_or_hook(live)
        and ref.group_kind != NAMESPACE
    }


def list_differences(
    actual: dict[ObjectRef, Object],
    expected: dict[ObjectRef, Object],
    generated: set[tuple[str, str, KeyPath]],
) -> Iterator[str]:
    """Yield each object and each field, other than the `generated` ones, in which the two sides differ."""
    yield from (f"{ref} is missing" for ref in sorted(expected.keys() - actual.keys()))
    yield from (f"{ref} is extra" for ref in sorted(actual.keys() - expected.keys()))
    for ref in sorted(actual.keys() & expected.keys()):
        first, second = index_fields(actual[ref]), index_fields(expected[ref])
        for path in {**first, **second}:
            is_generated = (ref.kind, ref.name, path) in generated and path in first and path in second
            if first.get(path) != second.get(path) and not is_generated:
                yield f"{ref}: {'.'.join(map(str, path))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="It has chart directories or .tgz archives.")
    charts, apps, is_equal = list_charts(parser.parse_args().directory), {}, True
    print_heading("Chart", "Version", "Objects", "Generated fields", "Differences")
    with create_harness((TENANTRY_CLUSTER, HELM_CLUSTER)) as harness:
        for chart in charts:
            metadata = read_chart_metadata(harness, chart)
            generated = find_generated_paths(harness, chart, name := metadata["name"])
            options = ("-n", name, "--create-namespace", "--kube-context", HELM_CLUSTER)
            harness.read_output("helm", "install", name, chart, *options)
            target = {"clusters": [TENANTRY_CLUSTER], "release": name, "namespace": name}
            apps[name] = {"chart": {"path": str(chart)}, "targets": [target], "wait": False}
            harness.configure_stack(apps=apps)
            harness.run_command(PULUMI_UP, TENANTRY_ONLY=f"apps.{name}")
            expected = read_helm_objects(harness, chart, name)
            differences = list(
                list_differences(asyncio.run(read_app_objects(harness, name)), expected, generated)
            )
            print_row(
                name, metadata["version"], len(expected), len(generated), "; ".join(differences) or "None"
            )
            is_equal &= not differences
    sys.exit(not is_equal)


if __name__ == "__main__":
    main()
