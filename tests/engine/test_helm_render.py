"""Renders charts in-process, and compares them with what `helm install` creates."""

import asyncio
import os
from contextlib import AsyncExitStack

from tenantry import toolchain
from tenantry.helm import command
from tenantry.helm.chart import load_chart
from tenantry.helm.chart_loader import ChartLoader, ChartSource
from tenantry.helm.render_cache import RenderCache
from tenantry.helm.render_request import RenderRequest
from tenantry.helm.values import Values
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.render.strategic_merge import StrategicMerger
from tests.support.charts import run_helm, write_chart
from tests.support.objects import build_config_map, build_object

BLOCK_TEMPLATE = "apiVersion: v1\nkind: ConfigMap\nmetadata: METADATA\ndata:\n  key: |+\n    text\n\n\n"
REVISION_TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: facts}
data:
  revision: "{{ .Release.Revision }} {{ .Release.IsUpgrade }}"
  found: {{ dig "data" "key" "none" (lookup "v1" "ConfigMap" .Release.Namespace "other") }}
"""


def render_chart(engine, directory, namespace, values=None, revision=1, stored_renders=()):
    """Return the chart at `directory`, and its render as `revision`."""

    async def render_release():
        chart = await load_chart(directory, None)
        async with Client(engine.connection) as client, AsyncExitStack() as exit_stack:
            discovery, version = (
                await discover_resources(client),
                await client.send_request("GET", "/version"),
            )
            cache = RenderCache(chart, client, discovery, version, (), StrategicMerger(), exit_stack, False)
            request = RenderRequest("a.b", namespace, Values(values or {}, []), revision=revision)
            return chart, await cache.get_render(request, stored_renders, is_upgrade=revision > 1)

    return asyncio.run(render_release())


def test_a_final_block_keeps_its_newlines_in_an_object_and_in_a_hook(engine, env, hub, ns, tmp_path):
    metadata_by_name = {
        "last": "{name: last}",
        "hook": "{name: hook, annotations: {helm.sh/hook: pre-install}}",
    }
    files = {
        f"templates/{key}.yaml": BLOCK_TEMPLATE.replace("METADATA", text)
        for key, text in metadata_by_name.items()
    }
    run_helm(env, "install", "a.b", write_chart(tmp_path / "chart", files), "-n", ns, "--kube-context=hub")
    output = render_chart(engine, tmp_path / "chart", ns)[1].output
    for name, documents in (("last", output.objects), ("hook", output.hooks)):
        assert documents[0].body["data"] == hub.get("configmap", name, ns)["data"]


def test_the_revision_advances_only_if_the_render_changes(engine, hub, ns, tmp_path):
    directory = write_chart(tmp_path / "chart", {"templates/a.yaml": REVISION_TEMPLATE})
    _, first = render_chart(engine, directory, ns)
    assert first.output.objects[0].body["data"]["revision"] == "1 false"
    assert render_chart(engine, directory, ns, revision=7, stored_renders=[first])[1] is first
    hub.create(build_config_map("other", ns))
    _, second = render_chart(engine, directory, ns, revision=7, stored_renders=[first])
    assert second.output.objects[0].body["data"] == {"revision": "7 true", "found": "value"}


def test_the_crds_are_those_of_enabled_subcharts_whatever_their_names(engine, ns, tmp_path):
    dependencies = [
        {"name": key, "version": "0.1.0", "condition": f"{key}.enabled"} for key in ("one", "two")
    ]
    own_objects = [build_config_map("same", None), build_object("v1", "Secret", "same")]
    directory = write_chart(tmp_path / "chart", {"crds/a.yaml": own_objects}, dependencies=dependencies)
    for key in ("one", "two"):
        write_chart(directory / "charts" / key, {"crds/a.yaml": [build_config_map("sub", None, source=key)]})
    chart, render = render_chart(engine, directory, ns, {"two": {"enabled": False}})
    expected = [*own_objects, build_config_map("sub", None, source="one")]
    assert [body for body, _ in chart.select_crds(render.crd_paths)] == expected
    assert [body for body, _ in chart.select_crds(["same"])] == own_objects  # as earlier releases stored it


def test_a_helm_that_is_a_script_finds_its_programs(engine, ns, tmp_path, monkeypatch):
    (tmp_path / "real-helm").symlink_to(toolchain.find_binary("helm"))
    (script := tmp_path / "helm").write_text('#!/bin/sh\nexec real-helm "$@"\n')
    script.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(toolchain.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(command, "_find_helm_binary", command._find_helm_binary.__wrapped__)
    assert len(render_chart(engine, write_chart(tmp_path / "chart"), ns)[1].output.objects) == 2


def test_the_cache_follows_the_url_of_a_repository_alias(helm_env, tmp_path, file_server):
    (site, url), env = file_server, helm_env

    async def load_by_alias():
        return await ChartLoader().start_load(ChartSource(repo="own", name="web", version="0.1.0"))

    for key in ("old", "new"):
        run_helm(env, "package", write_chart(tmp_path / "web", {"source": key}), "-d", site / key)
        run_helm(env, "repo", "index", site / key)
        run_helm(env, "repo", "add", "own", f"{url}/{key}", "--force-update")
        assert asyncio.run(load_by_alias()).files["source"] == key.encode()
