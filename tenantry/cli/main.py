"""The `tenantry` command. Each subcommand imports its dependencies lazily, so that `--help` is fast."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from tenantry.cli.migrate import export_app, import_app, print_notes
from tenantry.cli.sandbox import StackOption, sandbox_app
from tenantry.errors import TenantryError

app = typer.Typer(
    help="Tools for the Tenantry Pulumi program. For preview, up, refresh and destroy, use the Pulumi CLI.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(sandbox_app, name="sandbox")
app.add_typer(import_app, name="import")
app.add_typer(export_app, name="export")
app.command("notes")(print_notes)


def print_version(is_requested: bool) -> None:
    """Print the version and exit if `is_requested`. This is the callback of `--version`."""
    if is_requested:
        from importlib.metadata import version

        print(f"tenantry {version('tenantry')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except (TenantryError, OSError) as error:
        sys.exit(f"error: {error}")


@app.command()
def init(directory: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Create a project with a Pulumi program, a policy pack, tests, three stacks and a CI workflow."""
    from tenantry.cli import init

    project_name = init.create_project(directory)
    next_commands = [
        f"cd {shlex.quote(str(directory))}",
        "tenantry sandbox up",
        'eval "$(tenantry sandbox env)"',
    ]
    heading = f"{directory} is a new project, named {project_name}. Try it on local clusters:\n"
    print(heading, *next_commands, "pulumi up --stack dev", sep="\n  ")


@app.command()
def toolchain(
    path: Annotated[bool, typer.Option("--path", help="Print only the directory.")] = False,
) -> None:
    """Install the pinned Pulumi, etcd, Kubernetes and Helm binaries, and print their directory."""
    from tenantry.toolchain import install_toolchain

    directory = install_toolchain()
    print((directory or "") if path else f"Toolchain: {directory or 'the binaries on PATH'}")


@app.command("status")
def print_status(
    stack: StackOption = None, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show health and drift. Exit code: 0 if healthy and in sync, 3 if not, 1 if the status is unknown."""
    import asyncio
    import json

    import msgspec

    from tenantry.health import webhook_probe
    from tenantry.health.status import compute_exit_code, format_status, read_component_statuses
    from tenantry.state.reader import read_deployment

    deployment = read_deployment(stack)
    probes = {webhook_probe.COMPONENT_KIND: webhook_probe.probe_webhook}
    statuses = asyncio.run(read_component_statuses(deployment, probes))
    report = {
        "finished": deployment.is_complete,
        "selection": deployment.state.deployed.selection,
        "suspended": deployment.state.deployed.suspended_units or [],
        "components": msgspec.to_builtins(statuses),
    }
    print(json.dumps(report, indent=2) if as_json else "\n".join(format_status(deployment, statuses)))
    raise typer.Exit(compute_exit_code(deployment, statuses))


@app.command("graph")
def print_graph(stack: StackOption = None) -> None:
    """Print the stack's dependency graph as Mermaid, from a preview. Run in the project directory."""
    from tenantry.cli.graph import format_stack_graph

    print(format_stack_graph(stack))


@app.command()
def watch(
    stack: StackOption = None,
    report_only: Annotated[
        bool, typer.Option("--report-only", help="Log drift without reconciling it.")
    ] = False,
    policy_pack: Annotated[
        list[str] | None,
        typer.Option(help="Policy pack directory. Default: policies/, if it is a policy pack."),
    ] = None,
    policy_pack_config: Annotated[
        list[str] | None,
        typer.Option(help="One config file per policy pack. Default: stacks/policies.<stack>.json."),
    ] = None,
    listen: Annotated[str, typer.Option(help="Listen address for /healthz and /metrics.")] = "127.0.0.1:9464",
    resync: Annotated[float, typer.Option(min=1, help="Seconds between reads of the stack's state.")] = 60,
) -> None:
    """Reconcile the clusters to the stack's last deployment until SIGTERM. Run in the project directory."""
    import asyncio
    from functools import partial

    from tenantry.watch.controller import WatchController
    from tenantry.watch.reconciler import Reconciler, open_stack
    from tenantry.watch.verify import verify_code

    packs = policy_pack or (["policies"] if Path("policies/PulumiPolicy.yaml").is_file() else [])
    pulumi_stack = open_stack(stack)
    default_config = Path(f"stacks/policies.{pulumi_stack.name.rpartition('/')[2]}.json")
    configs = policy_pack_config or (
        [str(default_config)] if packs == ["policies"] and default_config.is_file() else []
    )
    reconciler = Reconciler(pulumi_stack, packs, configs)
    verify_deployed_code = partial(verify_code, Path.cwd(), packs)
    asyncio.run(
        WatchController(
            pulumi_stack.name,
            None if report_only else reconciler.reconcile_snapshot,
            verify_deployed_code,
            resync,
        ).run(listen)
    )


@app.command()
def edge_gateway(
    cluster: Annotated[
        str | None, typer.Argument(help="Required if the stack has edge nodes on several clusters.")
    ] = None,
    stack: StackOption = None,
    files: Annotated[
        Path | None,
        typer.Option(help="Read the gateway's four files from this directory instead of a stack."),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(help="Listen address. Default: the stack's address, or 127.0.0.1:10000.")
    ] = None,
    health_listen: Annotated[
        str, typer.Option(help="Listen address for /healthz and /metrics.")
    ] = "127.0.0.1:9465",
    max_watches: Annotated[int, typer.Option(min=1, help="Maximum concurrent watches per node.")] = 1024,
    max_rate: Annotated[int, typer.Option(min=1, help="Maximum requests per second per node.")] = 500,
) -> None:
    """Serve the Kubernetes API and KubeEdge's messages to edge nodes, over mutual TLS, until SIGTERM."""
    from tempfile import TemporaryDirectory

    import uvloop

    from tenantry.edge.files import export_gateway_files
    from tenantry.edge.gateway import Gateway
    from tenantry.edge.limits import NodeLimits

    with TemporaryDirectory() as temporary_directory:
        default_address = (
            "127.0.0.1:10000" if files else export_gateway_files(cluster, stack, Path(temporary_directory))
        )
        gateway = Gateway(files or Path(temporary_directory), NodeLimits(max_watches, max_rate))
        uvloop.run(gateway.run(listen or default_address, health_listen))


@app.command()
def history(
    name: Annotated[str, typer.Argument(metavar="APP")],
    first: Annotated[int | None, typer.Argument(help="Show this revision's answers.")] = None,
    second: Annotated[int | None, typer.Argument(help="Compare the first revision with this one.")] = None,
    stack: StackOption = None,
) -> None:
    """List an app's revisions, show one, or compare two. Run in the project directory."""
    from tenantry.cli.history import format_history

    print(format_history(name, stack, first, second))


@app.command()
def confine(
    address: Annotated[str, typer.Argument(metavar="HOST:PORT")],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
) -> None:
    """Run a server in an isolated network namespace, and forward HOST:PORT to it. Used for ESO's webhook."""
    from tenantry.addresses import parse_host_port
    from tenantry.cli.confine import run_confined

    raise typer.Exit(run_confined(*parse_host_port(address), command))
