"""Runs the External Secrets Operator (ESO) as local processes for a sandbox cluster."""

import json
import shlex
import shutil
import sys
import time
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.filesystem import write_private
from tenantry.sandbox.control_plane import ControlPlane
from tenantry.sandbox.processes import stop_daemons
from tenantry.state.reader import run_pulumi_stack_command

FILES_DIRECTORY_NAME = "external-secrets"


def start_external_secrets(control_plane: ControlPlane, stack: str | None) -> None:
    """Start or restart ESO for `control_plane`, with the commands in the outputs of `stack`.

    Only the paths of the files and of the binary are substituted. Raise TenantryError if a process exits
    within one second.
    """
    installations = json.loads(run_pulumi_stack_command("output", "--json", stack=stack)).get(
        "externalSecrets", {}
    )
    if not (installation := installations.get(control_plane.name)):
        raise TenantryError(
            f"the stack has no externalSecrets.{control_plane.name}. Add it, and run `pulumi up`."
        )
    if control_plane.url not in installation["files"].get("kubeconfig", "").split():
        raise TenantryError(
            f"the stack's externalSecrets.{control_plane.name} has no kubeconfig "
            f"for the sandbox's {control_plane.url}. "
            "Run this in a shell with `tenantry sandbox env`, and leave issueKubeconfig enabled."
        )
    binary_name = next(
        argument
        for argument in shlex.split(installation["commands"]["controller"])[2:]
        if "=" not in argument
    )
    if not (binary_path := shutil.which(binary_name)):
        raise TenantryError(
            f"{binary_name} is not on PATH. `make interop` builds it, into ~/.cache/tenantry/interop."
        )
    stop_daemons(control_plane.external_secrets_daemons)
    directory = control_plane.directory / FILES_DIRECTORY_NAME
    for name, content in installation["files"].items():
        write_private(directory / name, content)
    for daemon, role in zip(control_plane.external_secrets_daemons, ("controller", "webhook"), strict=True):
        arguments = shlex.split(installation["commands"][role])
        home = next(argument.removeprefix("HOME=") for argument in arguments if argument.startswith("HOME="))
        arguments = [
            str(Path(binary_path).absolute())
            if argument == binary_name
            else argument.replace(f"={home}", f"={directory}")
            for argument in arguments
        ]
        # `env -i` would clear the environment variable that identifies the sandbox's processes.
        arguments.insert(arguments.index("-i") + 1, daemon.marker_variable)
        daemon.start(
            [sys.executable, "-m", *arguments] if arguments[0] == "tenantry" else arguments, directory
        )
    time.sleep(1)
    for daemon in control_plane.external_secrets_daemons:
        if not daemon.find_process():
            stop_daemons(control_plane.external_secrets_daemons)
            raise TenantryError(
                f"{daemon.name} stopped. {daemon.log_file} ends with:\n{daemon.read_log_tail()}"
            )
