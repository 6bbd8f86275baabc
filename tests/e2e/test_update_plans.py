"""Pulumi's update plans: `preview --save-plan`, then `up --plan`."""

import re
import shutil
from base64 import b64decode

import yaml

from tests.support.drivers import ROOT

PASSWORD = "planted-plan-password"
RANDOM_VALUES_TEMPLATE = """
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: {{ .Values.password | quote }}, key: {{ randAlphaNum 20 | quote }} }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: run-{{ randAlpha 8 | lower }} }
data: {tag: {{ .Values.image.tag }} }
"""


def declare_every_component(project, context):
    """Configure the dev stack on `context`, with a secret answer and a chart that generates random values."""
    for directory in ("base", "dev"):
        shutil.copytree(ROOT / "stacks" / directory, project.directory / "stacks" / directory)
    (project.directory / "stacks/base/charts/web/templates/generated.yaml").write_text(RANDOM_VALUES_TEMPLATE)
    dev_stack = (ROOT / "stacks/Pulumi.dev.yaml").read_text().replace(', "us:shop"', "").replace("hub", "eu")
    sections = {key.partition(":")[2]: value for key, value in yaml.safe_load(dev_stack)["config"].items()}
    project.configure_stack(
        **sections | {"clusters": {"eu": {"context": context, "labels": {"role": "tenants"}}}}
    )
    project.run_pulumi(
        "config", "set", "--secret", "--path", "tenantry:apps.web.answers[0].values.password", PASSWORD
    )


def test_a_saved_plan_applies_and_a_stale_one_fails_before_any_write(project, new_cluster):
    declare_every_component(project, new_cluster.context)

    assert "advisory" not in project.preview("--save-plan", "plan.json", *project.enable_policies())
    project.up("--plan", "plan.json", *project.enable_policies())
    assert b64decode(new_cluster.get("secret", "login", "web-shop")["data"]["password"]).decode() == PASSWORD

    project.stack_file.write_text(project.stack_file.read_text().replace("image.tag: v1", "image.tag: v2"))
    new_cluster("-n", "platform", "scale", "deployment", "portal", "--replicas=5")
    project.preview("--save-plan", "plan.json")
    new_cluster("-n", "platform", "scale", "deployment", "portal", "--replicas=6")
    output = project.up("--plan", "plan.json", fails=True)

    assert re.findall(r"plan of ([\w@-]+)", output)[:1] == ["manifests@eu"]
    printed_values = re.findall(r"{&{{(.*?)}}}", output)  # how Pulumi before 3.262 prints a secret
    assert all(re.fullmatch("[0-9a-f]{16}", value) for value in printed_values), output
    assert new_cluster.get("deployment", "portal", "platform")["spec"]["replicas"] == 6
    assert "v2" not in new_cluster("-n", "web-shop", "get", "configmaps", "-o=jsonpath={..data.tag}")

    new_cluster("-n", "platform", "scale", "deployment", "portal", "--replicas=5")
    project.up("--plan", "plan.json")
    assert new_cluster.get("deployment", "portal", "platform")["spec"]["replicas"] == 2
    assert new_cluster("-n", "web-shop", "get", "configmaps", "-o=jsonpath={..data.tag}") == "v2"
