import os
import shutil

from interop import programs
from tenantry.sandbox.transit import SECRETS_PROVIDER
from tests.support.drivers import ROOT


def test_current_pulumi_reports_no_changes_for_a_stack_deployed_by_the_pinned_version(
    project, sandbox, hub, install_or_skip
):
    binary_directory = install_or_skip(programs.install_current_pulumi)
    sandbox.start(["eu", "us"])
    for directory_name in ("base", "dev"):
        shutil.copytree(ROOT / "stacks" / directory_name, project.directory / "stacks" / directory_name)
    shutil.copy(ROOT / "stacks/Pulumi.dev.yaml", project.directory / "stacks")
    project.run_pulumi("stack", "init", "dev", "--secrets-provider", SECRETS_PROVIDER)
    assert "3.125" in project.run_pulumi("version")
    project.up()

    project.env["PATH"] = f"{binary_directory}{os.pathsep}{project.env['PATH']}"

    assert "3.125" not in project.run_pulumi("version")
    project.preview("--expect-no-changes", *project.enable_policies())
    project.assert_no_changes()
    project.run_pulumi("refresh", "--yes", "--expect-no-changes")
    project.destroy()
    assert not hub.get("namespace", "platform")
