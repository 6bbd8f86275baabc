"""Take charts from `helm install` through import, up, a chart upgrade, export, `helm upgrade` and uninstall.

The charts are served from a repository on loopback, and every third is installed with client-side apply.
It exits with an error if the import changes a field, restarts a pod or changes a Secret.
"""

import argparse
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import yaml

from benchmarks.chart_fidelity import list_charts, read_chart_metadata
from benchmarks.harness import PULUMI_PREVIEW, PULUMI_UP, Harness, create_harness
from benchmarks.table import print_heading, print_row
from tenantry.kube.model.objects import Object
from tenantry.migration.secret_values import is_credential_key

HELM_VERSION_SUFFIX = "+helm"  # changes the labels of the chart that Helm upgrades to
INCLUDE_FILE = "imported.yaml"


class QuietRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_arguments: object) -> None:
        pass


@contextmanager
def serve_repository(harness: Harness, directory: Path) -> Iterator[None]:
    """Serve the archives in `directory` as the Helm repository `local`."""
    harness.read_output("helm", "repo", "index", directory)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(QuietRequestHandler, directory=str(directory))
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        harness.read_output("helm", "repo", "add", "local", f"http://127.0.0.1:{server.server_port}")
        yield
        server.shutdown()


def list_live(harness: Harness, resources: str) -> list[Object]:
    output = harness.read_output("kubectl", "--context=hub", "get", resources, "-A", "-o", "json")
    items: list[Object] = json.loads(output)["items"]
    return items


def read_pod_uids(harness: Harness) -> set[str]:
    return {
        pod["metadata"]["uid"] for pod in list_live(harness, "pods") if pod["status"]["phase"] == "Running"
    }


def read_secret_data(harness: Harness) -> dict[tuple[str, str], str]:
    """Return the data of all Secrets other than release records, by namespace and by Secret and key."""
    return {
        (secret["metadata"]["namespace"], f"{secret['metadata']['name']}/{key}"): value
        for secret in list_live(harness, "secrets")
        if secret["type"] not in ("helm.sh/release.v1", "tenantry/record")
        for key, value in secret.get("data", {}).items()
    }


def exit_unless(condition: object, message: str) -> None:
    if not condition:
        sys.exit(message)


def adopt_releases(harness: Harness) -> None:
    """Import and adopt all releases. Exit if that changes a field, a pod or a Secret."""
    pod_uids, secret_data = read_pod_uids(harness), read_secret_data(harness)
    harness.configure_stack(include=[INCLUDE_FILE])
    print(
        harness.read_output("tenantry", "import", "helm", "--context=hub", f"--output={INCLUDE_FILE}"),
        file=sys.stderr,
    )
    harness.run_command(PULUMI_PREVIEW, TENANTRY_PLAN_JSON=str(plan_file := harness.project / "plan.json"))
    changes = json.loads(plan_file.read_text())["changes"]
    unexpected = [item for item in changes if item.get("fields") or item["action"] not in ("adopt", "patch")]
    exit_unless(changes and not unexpected, f"the preview has other changes than adoptions: {unexpected}")
    harness.run_command(PULUMI_UP)
    harness.run_command(f"{PULUMI_PREVIEW} --expect-no-changes")
    exit_unless(pod_uids and read_pod_uids(harness) == pod_uids, "the adoption has restarted a pod")
    exit_unless(read_secret_data(harness) == secret_data, "the adoption has changed a Secret")


def upgrade_apps(harness: Harness, version_by_name: dict[str, str]) -> None:
    include = yaml.safe_load((harness.project / INCLUDE_FILE).read_text())
    for name, app in include["apps"].items():
        app["chart"]["version"] = version_by_name[name]
        del app["adopt"]
    (harness.project / INCLUDE_FILE).write_text(yaml.safe_dump(include))
    harness.run_command(PULUMI_UP)


def export_apps(harness: Harness, names: list[str]) -> None:
    """Export the apps `names`, and remove them from the stack. Exit if that changes a pod or a Secret."""
    pod_uids, secret_data = read_pod_uids(harness), read_secret_data(harness)
    for name in names:
        harness.read_output("tenantry", "export", "helm", name)
    harness.configure_stack()
    harness.run_command(PULUMI_UP)
    exit_unless(read_pod_uids(harness) == pod_uids, "the export has restarted a pod")
    exit_unless(read_secret_data(harness) == secret_data, "the export has changed a Secret")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "old", type=Path, help="A directory of charts, each with an optional NAME.yaml of values."
    )
    parser.add_argument("new", type=Path, help="A directory with a later version of each.")
    arguments = parser.parse_args()
    with create_harness() as harness:

        def run_helm(command: str, name: str, *options: str) -> str:
            return harness.read_output(
                "helm", *command.split(), name, *options, "-n", name, "--kube-context=hub"
            )

        def package_charts(directory: Path, suffix: str = "") -> dict[str, str]:
            versions = {}
            for chart in list_charts(directory):
                metadata = read_chart_metadata(harness, chart)
                version = versions[metadata["name"]] = metadata["version"] + suffix
                harness.read_output(
                    "helm", "package", chart, f"--version={version}", "--destination=repository"
                )
            return versions

        old, new = package_charts(arguments.old), package_charts(arguments.new)
        final = package_charts(arguments.new, HELM_VERSION_SUFFIX)
        is_server_side = {name: bool(index % 3) for index, name in enumerate(old)}
        with serve_repository(harness, harness.project / "repository"):
            for name, version in old.items():
                values_options = (f"--values={path}" for path in arguments.old.resolve().glob(f"{name}.yaml"))
                options = (f"--version={version}", f"--server-side={is_server_side[name]}", *values_options)
                run_helm("install", name, f"local/{name}", *options, "--create-namespace", "--wait")
            values = {name: run_helm("get values", name, "-ojson") for name in old}
            snapshots = [read_secret_data(harness)]
            adopt_releases(harness)
            upgrade_apps(harness, new)
            snapshots.append(read_secret_data(harness))
            export_apps(harness, list(old))
            for name in old:
                exit_unless(
                    run_helm("get values", name, "-ojson") == values[name], f"{name} has other values"
                )
                run_helm("upgrade", name, f"local/{name}", f"--version={final[name]}", "--wait")
            snapshots.append(read_secret_data(harness))
        print_heading(
            "Chart", "Versions", "Installed with", "Passwords", "Changed by our upgrade", "By Helm's"
        )
        for name in old:
            keys = [key for key in snapshots[0] if key[0] == name and is_credential_key(key[1])]
            counts = (
                sum(before.get(key) != after.get(key) for key in keys)
                for before, after in pairwise(snapshots)
            )
            method = "Server-side apply" if is_server_side[name] else "Client-side apply"
            print_row(name, f"{old[name]} to {new[name]}", method, len(keys), *counts)
            run_helm("uninstall", name)
        workloads = list_live(harness, "deployments,statefulsets,daemonsets")
        exit_unless(not workloads, "helm uninstall has left a workload")


if __name__ == "__main__":
    main()
