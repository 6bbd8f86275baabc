"""`tenantry sandbox`. As in main.py, each subcommand imports its dependencies lazily."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tenantry.errors import TenantryError

if TYPE_CHECKING:
    from tenantry.sandbox.sandbox import Sandbox

sandbox_app = typer.Typer(
    help="Run local Kubernetes control planes. TENANTRY_SANDBOX sets their directory.",
    no_args_is_help=True,
)
StackOption = Annotated[str | None, typer.Option("--stack", "-s", help="Default: the selected stack.")]


def _get_sandbox() -> "Sandbox":
    from tenantry.sandbox.sandbox import Sandbox

    return Sandbox.from_environment()


def _prepare_current_project(sandbox: "Sandbox", extra_stacks: Sequence[str] = ()) -> None:
    """Prepare the working directory's project. Print to stderr, as a shell evaluates the stdout of `env`."""
    from tenantry.sandbox.projects import find_project

    if not (project := find_project(Path.cwd())):
        return
    report = sandbox.prepare_project(project, extra_stacks)
    for path in report.reencrypted:
        print(
            f"{path} now uses this sandbox's private key instead of the public passphrase. "
            "Rotate any real secret that an earlier version of the file has exposed.",
            file=sys.stderr,
        )
    for path in report.still_public:
        print(
            f"warning: {path} uses the public passphrase, and its stack is not in this sandbox. To use it "
            "here, run `tenantry sandbox reencrypt STACK`. If it is on another backend, run "
            "`pulumi stack change-secrets-provider` there.",
            file=sys.stderr,
        )


@sandbox_app.command()
def up(
    clusters: Annotated[
        list[str] | None, typer.Argument(help="Default: hub, eu, us and all existing clusters.")
    ] = None,
) -> None:
    """Start clusters. Existing clusters keep their data."""
    sandbox = _get_sandbox()
    sandbox.start(clusters or [])
    _prepare_current_project(sandbox)
    status()


@sandbox_app.command()
def down(
    delete: Annotated[bool, typer.Option("--delete", help="Also delete the data and Pulumi state.")] = False,
) -> None:
    """Stop all clusters. Their data is preserved unless --delete is set."""
    sandbox = _get_sandbox()
    backup_path = sandbox.stop(delete=delete)
    print(f"The sandbox in {sandbox.root} is {'deleted' if delete else 'down'}.")
    if backup_path:
        print(
            f"Its passphrase is saved in {backup_path}, so a new sandbox here can decrypt your stack files."
        )


@sandbox_app.command()
def status() -> None:
    """List the clusters. Exits with 1 if none is running."""
    sandbox = _get_sandbox()
    statuses = sandbox.list_statuses()
    if not statuses:
        raise sandbox.build_missing_error()
    name_width = max(len(cluster.name) for cluster in statuses)
    for cluster in statuses:
        print(f"{cluster.name:{name_width}}  {cluster.state:8}  {cluster.url}")
    if not any(cluster.state == "running" for cluster in statuses):
        raise typer.Exit(1)


@sandbox_app.command()
def pause(cluster: str) -> None:
    """Stop a cluster's processes, which makes it unreachable."""
    _get_sandbox().pause_cluster(cluster)
    print(f"{cluster} is paused.")


@sandbox_app.command()
def resume(cluster: str) -> None:
    """Restart a paused cluster, with its data."""
    _get_sandbox().resume_cluster(cluster)
    print(f"{cluster} is running.")


@sandbox_app.command()
def external_secrets(cluster: str, stack: StackOption = None) -> None:
    """Run ESO's controller and webhook for a cluster. Run in the project directory, after `pulumi up`."""
    from tenantry.sandbox.external_secrets import start_external_secrets

    start_external_secrets(control_plane := _get_sandbox().get_cluster(cluster), stack)
    print(f"ESO runs for {cluster} until the sandbox stops. Its logs are in {control_plane.directory}.")


@sandbox_app.command()
def env() -> None:
    """Print shell exports that point pulumi, kubectl and helm at the sandbox."""
    sandbox = _get_sandbox()
    sandbox.prepare_shell()
    _prepare_current_project(sandbox)
    for name, value in sandbox.get_environment().items():
        print(f"export {name}={shlex.quote(value)}")


@sandbox_app.command("passphrase")
def print_passphrase() -> None:
    """Print the private passphrase. A new sandbox reads it from TENANTRY_SANDBOX_PASSPHRASE."""
    print(_get_sandbox().ensure_passphrase())


@sandbox_app.command("reencrypt")
def reencrypt_stack_file(stack: str) -> None:
    """Re-encrypt a stack file that uses the public passphrase of earlier releases with this sandbox's key."""
    from tenantry.sandbox.projects import find_project

    project = find_project(Path.cwd())
    if not project or stack not in project.list_stack_files():
        raise TenantryError(f"there is no Pulumi.{stack}.yaml. Run this in the project that has that stack.")
    sandbox = _get_sandbox()
    sandbox.prepare_shell()
    _prepare_current_project(sandbox, [stack])
