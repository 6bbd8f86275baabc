"""Runs the real pulumi-kubernetes plugin."""

import os
import re
from pathlib import Path
from textwrap import indent

import pytest

from interop import programs
from tests.support.drivers import ROOT

MAIN_SOURCE = (ROOT / "__main__.py").read_text()
DOCS_SECTION = (ROOT / "docs/python.md").read_text().partition("## pulumi-kubernetes")[2]
DOCUMENTED_EXAMPLE = re.findall(r"(?s)```python\n(.*?)```", DOCS_SECTION)[0]
POD_TEMPLATE_SOURCE = """
import pulumi_kubernetes as k8s
options = pulumi.ResourceOptions(provider=fleet.provider("hub"))
made = k8s.core.v1.ConfigMap("made", opts=options)
risky = made.id.apply(bool)
spec = {"host_pid": risky, "host_ipc": KNOWN, "containers": [{"name": "c", "image": made.id}]}
k8s.core.v1.PodTemplate("NAME", metadata={"name": "NAME"}, template={"spec": spec}, opts=options)
"""


@pytest.fixture
def project(project, install_or_skip):
    plugin_environment = install_or_skip(programs.get_plugin_environment)
    project.env |= plugin_environment | {
        "PATH": project.env["PATH"] + os.pathsep + plugin_environment["PATH"]
    }
    return project


def redirect_hub(project, cluster):
    """Return the path of a kubeconfig in which the context `hub` points to `cluster`."""
    path, contexts = project.directory / "swapped", Path(project.env["KUBECONFIG"]).read_text()
    path.write_text(re.sub("(cluster|user): hub", rf"\1: {cluster.context}", contexts))
    return str(path)


def test_the_documented_example_creates_resources_in_a_cluster_and_an_app_workspace(
    project, hub, new_cluster, name
):
    project.write_program(MAIN_SOURCE + indent(DOCUMENTED_EXAMPLE, "    "))
    project.configure_stack(
        marketNetworks={name: {"cluster": "hub", "apps": {"bidder": {"kind": "MarketBidder"}}}}
    )

    project.run_pulumi("up", "--yes")

    assert "configmap/bids-" in hub("get", "configmaps", "-oname", "-n", f"{name}--bidder--app")
    assert "configmap/motd-" in hub("get", "configmaps", "-oname")
    project.assert_no_changes()
    assert "points to a different cluster" in project.destroy(
        fails=True, KUBECONFIG=redirect_hub(project, new_cluster)
    )
    output = project.destroy()
    assert output.rindex("ConfigMap bids deleted") < output.index("Scheduler fleet deleting")
    assert "configmap/motd-" not in hub("get", "configmaps", "-oname")


def test_policies_validate_a_value_that_is_unknown_in_preview_during_the_update(project, hub, name):
    project.configure_stack()
    project.write_program(MAIN_SOURCE + POD_TEMPLATE_SOURCE.replace("NAME", name).replace("KNOWN", "True"))
    output = project.preview(*project.enable_policies(), fails=True)
    assert "template.spec.hostIPC" in output and "hostPID" not in output

    project.write_program(MAIN_SOURCE + POD_TEMPLATE_SOURCE.replace("NAME", name).replace("KNOWN", "False"))
    project.preview(*project.enable_policies())
    assert "template.spec.hostPID" in project.up(*project.enable_policies(), fails=True)
    assert not hub.get("podtemplate", name)
