"""`tenantry import`, `tenantry export` and `tenantry notes`. Their dependencies are imported lazily."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tenantry.cli.sandbox import StackOption

if TYPE_CHECKING:
    from tenantry.migration.checkouts import Checkouts
    from tenantry.migration.importer import Importer

import_app = typer.Typer(
    help="Write an include file from another tool's releases. No cluster is changed.", no_args_is_help=True
)
export_app = typer.Typer(help="Transfer an app to another tool.", no_args_is_help=True)

AppArgument = Annotated[str, typer.Argument(metavar="APP")]
OutputOption = Annotated[
    Path, typer.Option(help="The include file. Its other files are in a directory with the same name.")
]
ContextsOption = Annotated[list[str], typer.Option("--context", help="A kubeconfig context. Repeatable.")]
PathsArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH]...", exists=True, help="Files or directories to read instead of the cluster."
    ),
]
CheckoutsOption = Annotated[
    list[str] | None,
    typer.Option("--checkout", metavar="[URL=]DIR", help="A local copy of a Git repository. Repeatable."),
]


def run_import(output: Path, stack: str | None, read_units: Callable[["Importer"], Awaitable[None]]) -> None:
    """Await `read_units`, write its units to `output` and its secrets to `stack`, and print the report."""
    import asyncio

    from tenantry.migration.importer import Importer
    from tenantry.migration.stack_config import StackConfig

    async def run_reader() -> None:
        await read_units(importer)

    importer = Importer(output, StackConfig.read_stack(stack))
    asyncio.run(run_reader())
    print(importer.write_output())


def find_checkouts(options: list[str] | None, paths: list[Path] | None) -> "Checkouts":
    """Return the checkouts of `options`, and those that contain `paths` or else the working directory."""
    from tenantry.migration.checkouts import Checkouts

    return Checkouts.from_options(options or (), paths or [Path.cwd()])


@import_app.command("helm")
def import_helm(
    contexts: ContextsOption,
    output: OutputOption,
    namespaces: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", help="Only this namespace. Repeatable.")
    ] = None,
    releases: Annotated[
        list[str] | None, typer.Option("--release", help="Only this name. Repeatable.")
    ] = None,
    stack: StackOption = None,
) -> None:
    """Import the installed Helm releases of one or several clusters."""
    run_import(
        output, stack, lambda importer: importer.import_helm(contexts, releases or (), namespaces or ())
    )


@import_app.command("helmfile")
def import_helmfile(
    output: OutputOption,
    file: Annotated[Path | None, typer.Option("--file", "-f", exists=True, help="As for helmfile.")] = None,
    environments: Annotated[
        list[str] | None,
        typer.Option("--environment", "-e", metavar="NAME[=CONTEXT]", help="As for helmfile. Repeatable."),
    ] = None,
    context: Annotated[str, typer.Option(help="The context of the releases without a kubeContext.")] = "",
    stack: StackOption = None,
) -> None:
    """Import the releases of a helmfile, through `helmfile build`."""
    run_import(
        output, stack, lambda importer: importer.import_helmfile(file, environments or ["default"], context)
    )


@import_app.command("flux")
def import_flux(
    contexts: ContextsOption,
    output: OutputOption,
    paths: PathsArgument = None,
    checkout_options: CheckoutsOption = None,
    stack: StackOption = None,
) -> None:
    """Import Flux's Kustomizations and HelmReleases, from files or from a cluster."""
    checkouts = find_checkouts(checkout_options, paths)
    run_import(output, stack, lambda importer: importer.import_flux(contexts, paths or (), checkouts))


@import_app.command("argocd")
def import_argocd(
    contexts: ContextsOption,
    output: OutputOption,
    paths: PathsArgument = None,
    checkout_options: CheckoutsOption = None,
    destinations: Annotated[
        list[str] | None,
        typer.Option("--destination", metavar="NAME_OR_URL=CONTEXT", help="Another cluster. Repeatable."),
    ] = None,
    stack: StackOption = None,
) -> None:
    """Import Argo CD's Applications, from files or from the cluster in which Argo CD runs."""
    checkouts = find_checkouts(checkout_options, paths)
    run_import(
        output,
        stack,
        lambda importer: importer.import_argocd(contexts, paths or (), checkouts, destinations or ()),
    )


@export_app.command("helm")
def export_helm(name: AppArgument, stack: StackOption = None) -> None:
    """Write Helm's release records for an app, and give Helm its objects. Run in the project directory."""
    from tenantry.migration.deployed_releases import run_on_app
    from tenantry.migration.export import export_releases

    print(run_on_app(name, stack, export_releases))
    print(
        f"Now remove app {name}, with its secrets, from the stack file and from any included file. "
        "`pulumi up` then deletes none of its objects. While it is declared with `adopt`, that takes it back."
    )


def print_notes(name: AppArgument, stack: StackOption = None) -> None:
    """Print the chart's NOTES.txt for each release of an app. Run in the project directory."""
    from tenantry.migration.deployed_releases import format_notes, run_on_app

    print(run_on_app(name, stack, format_notes))
