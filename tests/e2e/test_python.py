import re
from base64 import b64decode

from tests.support.charts import write_chart
from tests.support.drivers import ROOT
from tests.support.objects import build_config_map

# A fake cloud provider. Its `delete` fails if the Secret still exists.
FAKE_CLOUD_SOURCE = """
import os, subprocess
from pathlib import Path
import pulumi
from pulumi.dynamic import CreateResult, Resource, ResourceProvider

class Provider(ResourceProvider):
    def create(self, props):
        outputs = {"context": "hub", "kubeconfig": Path(os.environ["KUBECONFIG"]).read_text()}
        outputs |= {"name": "NAME", "password": "04511987", "replicas": 0, "risky": True}
        return CreateResult("id", outputs)

    def delete(self, _id, props):
        assert subprocess.run("kubectl --context hub get secret NAME", shell=True).returncode

class FakeResource(Resource):
    def __init__(self, name):
        outputs = dict.fromkeys(["context", "kubeconfig", "name", "password", "replicas", "risky"])
        options = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig", "password"])
        super().__init__(Provider(), name, outputs, options)
"""
INFRASTRUCTURE_SOURCE = """
from fake_cloud import FakeResource

cluster, database = FakeResource('cluster'), FakeResource('database')
"""
APP_SOURCE = """
from components.apps.component import MultiClusterApps, MultiClusterAppsArgs
from components.apps.spec import AnswerSpec, AppSpec, ChartSpec
from fake_cloud import FakeResource

upstream = FakeResource("later")
answers = [AnswerSpec(values={"pin": upstream.password, "count": upstream.replicas})]
answers += [AnswerSpec(cluster="eu", values=upstream.risky.apply(lambda risky: {"risky": risky}))]
spec = AppSpec(chart=ChartSpec(path="chart"), targets=["eu:a"], answers=answers)
MultiClusterApps("apps", MultiClusterAppsArgs(fleet, {"NAME": spec}))
"""
HOST_PID_TEMPLATE = """
{{ if .Values.risky }}
apiVersion: v1
kind: PodTemplate
metadata: {name: p}
template: {spec: {hostPID: true, containers: [{name: c, image: i}]}}
{{ end }}
"""


def test_the_documented_example_accepts_outputs_as_inputs(project, hub, name):
    example = re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text())[1]
    (project.directory / "fake_cloud.py").write_text(FAKE_CLOUD_SOURCE.replace("NAME", name))
    (project.directory / "infrastructure.py").write_text(INFRASTRUCTURE_SOURCE)
    project.write_program(example)

    assert "manifests@eu has inputs that are unknown in a preview" in project.preview()
    project.up()
    assert b64decode(hub.get("secret", name)["data"]["password"]) == b"04511987"

    config_map = build_config_map("a", None, pin="{{ .Values.pin }}", count="{{ .Values.count | toJson }}")
    write_chart(
        project.directory / "chart", {"templates/a.yaml": [config_map], "templates/b.yaml": HOST_PID_TEMPLATE}
    )
    project.write_program(example + APP_SOURCE.replace("NAME", name))
    assert f"app-{name}@eu has inputs" in project.preview(*project.enable_policies())
    assert "spec.hostPID shares" in project.up(*project.enable_policies(), fails=True)
    assert not hub.get("namespace", f"{name}-a")

    output = project.up()
    assert hub.get("configmap", "a", f"{name}-a")["data"] == {"pin": "04511987", "count": "0"}
    hub.patch_object("configmap", "a", {"data": {"pin": "other"}}, f"{name}-a")
    output += project.preview()
    assert "data.pin" in output
    assert "04511987" not in output + project.read_state_files()
    output = project.destroy("--target", "**::cluster", "--target-dependents", fails=True)
    assert "a destroy cannot be limited by --target" in output
    assert hub.get("secret", name)
    project.destroy()


def test_a_provider_reports_that_pulumi_kubernetes_is_missing(project):
    project.write_program((ROOT / "__main__.py").read_text() + '    fleet.provider("hub")\n')
    project.configure_stack()
    assert "needs pulumi-kubernetes" in project.preview(fails=True)


def test_a_program_that_crashes_plans_nothing(project, proxy, ns):
    project.declare_objects(build_config_map("kept", ns), build_config_map("moved", ns))
    project.up()
    project.declare_objects(build_config_map("kept", ns), build_config_map("new", ns))
    project.write_program((ROOT / "__main__.py").read_text() + "\nraise KeyError('the second component')")
    proxy.requests.clear()

    process = project.start("up", "--yes", "--skip-preview")

    assert "KeyError: 'the second component'" in process.communicate()[0]
    assert process.returncode and proxy.list_writes() == []
