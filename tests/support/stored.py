"""Records what a release stores: `python -m tests.support.stored CHECKOUT tests/stored/NAME.json`.

It deploys that checkout's dev stack to a single cluster, and saves its files, state and objects.
For a file in tests/stored/kustomize/, it deploys one Kustomize directory instead, for which releases before
0.5.0 need pulumi-kubernetes.
CHECKOUT needs a `.venv` with the dependencies.
"""

import json
import os
import subprocess
import sys
import tempfile
import zlib
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import yaml

from interop import programs
from tenantry.kube.manifests.normalize import SERVER_METADATA
from tenantry.kube.model import ownership
from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.model.stages import get_stage
from tenantry.sandbox.migration import PUBLIC_PASSPHRASE
from tenantry.sandbox.sandbox import Sandbox
from tests.support.drivers import ROOT, Kubectl, Project, build_isolated_environment
from tests.support.objects import build_deployment, build_namespace
from tests.support.proxy import Proxy

FIXTURE_DIRECTORY = ROOT / "tests/stored"
# The files are published, and hold only the keys of a deleted sandbox.
FIXTURE_ENVIRONMENT = {"PULUMI_CONFIG_PASSPHRASE": PUBLIC_PASSPHRASE}


def record_fixture(checkout, temporary_directory, uses_kustomize):
    sandbox = Sandbox(temporary_directory / "sandbox")
    sandbox.start(["hub"])
    try:
        env = (
            build_isolated_environment(sandbox, temporary_directory)
            | FIXTURE_ENVIRONMENT
            | {"PYTHONPATH": str(checkout)}
        )
        for variable, entry in programs.get_plugin_environment().items() if uses_kustomize else ():
            env[variable] += os.pathsep + entry
        project = Project(
            temporary_directory / "project", env, checkout=checkout, secrets_provider="passphrase"
        )
        assert_imports_checkout(project, checkout)
        hub = Kubectl("hub", env)
        Proxy(sandbox.get_cluster("hub")).attach_project(project)
        if uses_kustomize:  # client-go sends no token to the proxy, which has no TLS
            kubeconfig = yaml.safe_load(hub("config", "view", "--minify", "--flatten"))
            kubeconfig["contexts"][0]["name"] = kubeconfig["current-context"] = "proxied"
            write_files(project, {"kubeconfig": yaml.safe_dump(kubeconfig)})
        files, config = build_kustomize_stack() if uses_kustomize else read_dev_stack(checkout)
        config["tenantry:clusters"] = {"eu": project.clusters["hub"] | {"labels": {"role": "tenants"}}}
        files["stacks/Pulumi.test.yaml"] = yaml.safe_dump(project.key_settings | {"config": config})
        write_files(project, files)
        project.up()
        kinds = ",".join(hub("api-resources", "--verbs=list", "-oname").split())
        selector = "overlay" if uses_kustomize else ownership.OWNER_LABEL
        objects = json.loads(hub("get", kinds, "-A", "-l", selector, "-ojson", "--show-managed-fields"))
        fixture = {
            "files": files,
            "state": export_state(project),
            "objects": objects["items"],
            "identity": hub.get_uid("namespace", "kube-system"),
        }
        machine_paths = [str(path) for path in (checkout, temporary_directory, ROOT, f"{Path.home()}/")]
        for string in iterate_decoded_strings([fixture, export_state(project, "--show-secrets")]):
            assert not any(path in string for path in machine_paths), string
        return fixture
    finally:
        sandbox.stop()


def assert_imports_checkout(project, checkout):
    """Assert that `project` imports `tenantry` from `checkout`, not from another editable install."""
    command = [".venv/bin/python", "-c", "import tenantry; print(tenantry.__path__[0])"]
    output = subprocess.check_output(command, cwd=project.directory, env=project.env, text=True)
    assert Path(output.strip()) == checkout / "tenantry"


def read_dev_stack(checkout):
    """Return the files that the dev stack reads, by path, and its config for the one cluster `eu`."""
    paths = filter(Path.is_file, checkout.glob("stacks/*/**/*"))
    files = {str(path.relative_to(checkout)): path.read_text() for path in paths}
    stack_yaml = (
        (checkout / "stacks/Pulumi.dev.yaml").read_text().replace(', "us:shop"', "").replace("hub", "eu")
    )
    return files, yaml.safe_load(stack_yaml)["config"]


def build_kustomize_stack():
    kustomization = {
        "namespace": "motd",
        "resources": ["objects.yaml"],
        "labels": [{"pairs": {"overlay": "motd"}}],
        "configMapGenerator": [{"name": "motd", "literals": ["text=hello"]}],
    }
    deployment = build_deployment("motd", None, container={"envFrom": [{"configMapRef": {"name": "motd"}}]})
    files = {
        "overlay/kustomization.yaml": yaml.safe_dump(kustomization),
        "overlay/objects.yaml": yaml.safe_dump_all([build_namespace("motd"), deployment]),
    }
    return files, {"tenantry:kustomize": {"motd": {"clusters": ["eu"], "path": "overlay"}}}


def export_state(project, *options):
    state = json.loads(project.run_pulumi("stack", "export", *options))
    for resource in state["deployment"]["resources"]:
        resource.pop("sourcePosition", None)
        resource.pop("stackTrace", None)
    for plugin in state["deployment"]["manifest"].get("plugins", []):
        plugin.pop("path", None)
    return state


def iterate_decoded_strings(value):
    """Yield each string in `value`, also those inside JSON, base64, zlib and gzip encodings."""
    if isinstance(value, dict | list):
        for child in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from iterate_decoded_strings(child)
    elif isinstance(value, str) and value:
        yield value
        with suppress(ValueError):
            yield from iterate_decoded_strings(json.loads(value))
        with suppress(ValueError):
            content = b64decode(value, validate=True)
            with suppress(zlib.error):
                content = zlib.decompress(content, wbits=zlib.MAX_WBITS + 32)  # detects the header
            yield from iterate_decoded_strings(content.decode("latin-1"))


def write_files(project, files):
    for name, content in files.items():
        (project.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (project.directory / name).write_text(content)


def import_stack(project, fixture):
    write_files(project, fixture["files"] | {"state.json": json.dumps(fixture["state"])})
    project.run_pulumi("stack", "import", "--file", "state.json")


def fake_cluster_identity(proxy, identity):
    """Make the cluster behind `proxy` report `identity` as the UID of kube-system."""

    async def replace_uid(request, forward):
        response = await forward()
        if request.path == "/api/v1/namespaces/kube-system":
            response.body = json.dumps({"metadata": {"name": "kube-system", "uid": identity}}).encode()
        return response

    proxy.intercept = replace_uid


def list_object_writes(proxy):
    """Return the writes that `proxy` recorded, except access reviews, which store nothing."""
    return [(method, url) for method, url in proxy.list_writes() if "/authorization.k8s.io/" not in url]


def restore_objects(cluster, objects):
    """Apply the deployed `objects` to `cluster`. They get new UIDs, as after a restore from a backup."""
    plugin_managers = [
        entry["manager"]
        for live in objects
        for entry in live["metadata"].get("managedFields", ())
        if entry["manager"].startswith("pulumi-kubernetes")
    ]
    owned_objects = [
        live for live in objects if plugin_managers or ownership.get_owner(ObjectRef.from_object(live), live)
    ]
    for live in owned_objects:
        live.pop("status", None)
        live["metadata"] = {
            key: value for key, value in live["metadata"].items() if key not in SERVER_METADATA
        }
        if live["kind"] == "Service":
            del live["spec"]["clusterIP"], live["spec"]["clusterIPs"]
    for stage in sorted({get_stage(ObjectRef.from_object(live).group_kind) for live in owned_objects}):
        batch = [live for live in owned_objects if get_stage(ObjectRef.from_object(live).group_kind) is stage]
        object_list = json.dumps({"apiVersion": "v1", "kind": "List", "items": batch})
        cluster(
            "apply",
            "--server-side",
            "--force-conflicts",
            f"--field-manager={next(iter(plugin_managers), ownership.FIELD_MANAGER)}",
            "-f",
            "-",
            stdin=object_list,
        )


if __name__ == "__main__":
    checkout, output_path = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as temporary_directory:
        fixture = record_fixture(checkout, Path(temporary_directory), output_path.parent.name == "kustomize")
    output_path.write_text(json.dumps(fixture) + "\n")
