"""The state identifies a cluster by its UID, and not by its URL or its credentials."""

import re
from pathlib import Path

from aiohttp import web

from tests.support.objects import build_config_map, build_quota

# Appends a line to the file `calls`, and prints a credential with the token $0.
COUNTING_PLUGIN_SCRIPT = (
    "echo >> calls; printf '"
    '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}'
    "' $0"
)


def test_a_new_url_and_new_credentials_are_no_change_and_later_commands_use_them(project, proxy, hub, ns):
    project.clusters = {"hub": {"context": "proxied", "kubeconfig": proxy.render_kubeconfig()}}
    project.declare_objects(build_config_map("a", ns))
    project.up()

    proxy.token = "rotated"
    direct_kubeconfig = hub("config", "view", "--minify", "--flatten")
    project.clusters = {"hub": {"context": "hub", "kubeconfig": direct_kubeconfig}}
    project.declare_objects(build_config_map("a", ns))
    project.assert_no_changes()

    project.run_pulumi("refresh", "--yes", "--skip-preview", "--expect-no-changes")
    project.clusters = {}
    project.configure_stack()
    assert f"- retire ConfigMap {ns}/a" in project.preview()
    project.destroy()
    assert not hub.get("configmap", "a", ns)


def test_a_context_that_points_to_another_cluster_is_rejected_until_forgotten(project, hub, eu, name, env):
    project.declare_objects(build_config_map(name, "default"))
    project.up()
    kubeconfig_path = project.directory / "swapped"
    kubeconfig_path.write_text(re.sub("(cluster|user): hub", r"\1: eu", Path(env["KUBECONFIG"]).read_text()))
    swapped_env = {"KUBECONFIG": str(kubeconfig_path)}

    for command in (project.up, project.destroy):
        assert "context 'hub' now points to a different cluster" in command(fails=True, **swapped_env)
    assert not eu.get("configmap", name)

    project.up(TENANTRY_FORGET="hub", **swapped_env)
    assert eu.get("configmap", name)
    assert hub.get("configmap", name)
    project.up("--expect-no-changes", **swapped_env)


def test_an_unreachable_cluster_is_an_error_until_it_is_forgotten(project, proxy, eu, name):
    async def drop_connection(request, _forward):
        request.transport.abort()
        return web.Response()

    project.clusters["eu"] = {"context": "eu"}
    project.declare_objects(build_config_map(name, "default"))
    project.up()
    proxy.intercept = drop_connection
    for command in (["preview"], ["refresh", "--yes", "--skip-preview"]):
        assert "cluster hub is unreachable" in project.run_pulumi(*command, fails=True)
    proxy.intercept = None
    project.assert_no_changes()

    proxy.intercept = drop_connection
    del project.clusters["hub"]
    project.declare_objects(build_config_map(name, "default"))
    assert "TENANTRY_FORGET=hub" in project.up(fails=True)
    assert "cluster hub: forgotten" in project.up(TENANTRY_FORGET="hub")
    project.destroy()
    assert not eu.get("configmap", name)


def test_two_keys_for_one_cluster_are_rejected(project, ns):
    project.clusters["duplicate"] = {"context": "hub"}
    project.declare_objects(build_config_map("a", ns))
    assert "clusters duplicate and hub are the same cluster" in project.preview(fails=True)


def test_an_exec_plugin_runs_once_per_process_and_the_locale_does_not_affect_values(project, proxy, hub, ns):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh"}
    proxy.attach_project(project, {"exec": plugin | {"args": ["-c", COUNTING_PLUGIN_SCRIPT, proxy.token]}})
    hub("label", "namespace", ns, f"{ns}=x")
    project.configure_stack(
        manifests={"main": {"clusters": ["hub"], "objects": [build_config_map("a", ns, key="Grüße")]}},
        usageProfiles={
            "p": {"clusters": ["hub"], "organizationLabel": ns, "resources": {"q": build_quota()}}
        },
    )

    project.up(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")

    assert (project.directory / "calls").read_text() == "\n\n"
    assert hub.get("configmap", "a", ns)["data"] == {"key": "Grüße"}
