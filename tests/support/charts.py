"""Builds small Helm charts, and runs the `helm` and `tenantry` commands."""

import subprocess
from pathlib import Path

import yaml

from tests.support.objects import build_config_map, build_deployment, build_job

TAG = "{{ .Values.tag }}"


def write_chart(chart_directory, files=None, *, version="0.1.0", values=None, **chart_metadata):
    """Write a chart to `chart_directory`. Each value of `files` is a string or a list of objects."""
    chart_directory = Path(chart_directory)
    files = {
        "Chart.yaml": [
            {"apiVersion": "v2", "name": chart_directory.name, "version": version, **chart_metadata}
        ],
        "values.yaml": [{"tag": "v1"} if values is None else values],
        **({"templates/web.yaml": build_web_chart()} if files is None else files),
    }
    for name, content in files.items():
        (chart_directory / name).parent.mkdir(parents=True, exist_ok=True)
        file_content = content if isinstance(content, str) else yaml.safe_dump_all(content, width=1000)
        (chart_directory / name).write_text(file_content)
    return chart_directory


def build_web_chart():
    return [build_deployment("web", None, image=f"web:{TAG}"), build_config_map("web", None, tag=TAG)]


def build_hook(name, events, weight=0, policy=None, image="task:1"):
    annotations = {"helm.sh/hook": events, "helm.sh/hook-weight": str(weight)}
    body = build_job(name, None, image)
    body["metadata"]["annotations"] = annotations | ({"helm.sh/hook-delete-policy": policy} if policy else {})
    body["metadata"]["labels"] = {"task": name}
    return body


def run_helm(env, *arguments):
    result = subprocess.run(
        ["helm", *map(str, arguments)], env=env, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_tenantry(project, *arguments):
    result = subprocess.run(
        ["tenantry", *arguments], env=project.env, cwd=project.directory, capture_output=True, text=True
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout + result.stderr
