"""Clients for kcp workspaces, and the diagnosis of API errors from inside a workspace."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.model.conditions import READY
from tenantry.kube.model.objects import (
    WORKSPACES,
    Object,
    ObjectRef,
    get_annotations,
    get_nested,
    is_terminating,
    with_metadata,
)
from tenantry.kube.model.readiness import compute_readiness

# kcp requires this on a new workspace and then reduces its value, so reapplying it causes a permanent diff.
CREATOR_ANNOTATION = "experimental.tenancy.kcp.io/owner"


class WorkspaceNotReadyError(TenantryError):
    """A workspace is deleted, terminating or not ready."""


def strip_creator_annotation(body: Object) -> Object:
    """Return `body` without CREATOR_ANNOTATION."""
    if CREATOR_ANNOTATION not in get_annotations(body):
        return body
    annotations = {key: value for key, value in get_annotations(body).items() if key != CREATOR_ANNOTATION}
    metadata = {key: value for key, value in body["metadata"].items() if key != "annotations"}
    return with_metadata(
        {**body, "metadata": metadata}, **({"annotations": annotations} if annotations else {})
    )


def get_unready_reason(live: Object | None) -> str:
    """Return why the workspace `live` is not ready, or "" if it is ready. None means that it is deleted."""
    if live is None:
        return "it has been deleted"
    readiness = compute_readiness(WORKSPACES, live)
    return "" if readiness == READY else readiness.detail


def get_deletion_blocker(live: Object) -> str:
    """Return why the workspace `live` must not be deleted now, or "".

    One that was never ready is empty and can be deleted.
    """
    phase = get_nested(live, "status", "phase")
    if live["kind"] != WORKSPACES.kind or is_terminating(live) or phase not in ("Unavailable", "Inactive"):
        return ""
    return (
        f"{ObjectRef.from_object(live)} is {phase}, so the ownership of its contents cannot be checked "
        "and its grants cannot be revoked. Rerun the command once it is ready, or delete it with kubectl."
    )


@dataclass(frozen=True)
class WorkspaceClient:
    """A client for a cluster, or for a workspace at any depth below it."""

    client: Client
    path: str = ""  # relative to the cluster, such as `bidder:app`
    parent: "WorkspaceClient | None" = None
    workspace: Object = field(default_factory=dict)

    def create_child_client(self, workspace: Object) -> "WorkspaceClient":
        """Return a client for the child `workspace`.

        It uses the logical cluster ID instead of the path, so that no request can reach another workspace
        with the same name.
        """
        path = join_workspace_path(self.path, workspace["metadata"]["name"])
        return WorkspaceClient(
            self.client.scope_to_workspace(workspace["spec"]["cluster"], path), path, self, workspace
        )

    async def get_child_workspace(self, name: str) -> Object | None:
        """Return the child Workspace `name`, or None if it does not exist."""
        async with self.translate_api_errors():
            return await self.client.get(WORKSPACES, ObjectRef(*WORKSPACES.group_kind, "", name))

    @asynccontextmanager
    async def translate_api_errors(self) -> AsyncIterator[None]:
        """Raise `WorkspaceNotReadyError` on an error if the parent shows the workspace deleted or unready.

        Inside a workspace, HTTP 403 or 404 does not distinguish these cases from missing permissions.
        """
        try:
            with self.client.translate_api_errors():
                yield
        except (ClusterUnreachableError, WorkspaceNotReadyError):
            raise
        except TenantryError:
            if not self.parent:
                raise
            metadata = self.workspace["metadata"]
            live = await self.parent.get_child_workspace(metadata["name"])
            if reason := get_unready_reason(
                live if live and live["metadata"]["uid"] == metadata["uid"] else None
            ):
                raise WorkspaceNotReadyError(
                    f"cluster {self.client.cluster} is not accessible: {reason}. Rerun the command."
                ) from None
            raise


def join_workspace_path(path: str, name: str) -> str:
    """Return the path of the workspace `name` in the parent at `path`."""
    return f"{path}:{name}" if path else name


def group_by_depth(paths: Iterable[str]) -> list[list[str]]:
    """Return the workspace `paths` grouped by depth, parents first."""
    sorted_paths = sorted(paths)
    return [
        [p for p in sorted_paths if p.count(":") == depth]
        for depth in sorted({p.count(":") for p in sorted_paths})
    ]


async def connect_workspaces(clients_by_path: dict[str, WorkspaceClient], paths: Iterable[str]) -> None:
    """Add a client to `clients_by_path` for each ready workspace in `paths`.

    It must contain the cluster's client.
    """

    async def connect_workspace(path: str) -> None:
        parent, _, name = path.rpartition(":")
        live = await clients_by_path[parent].get_child_workspace(name) if parent in clients_by_path else None
        if live and not get_unready_reason(live):
            clients_by_path[path] = clients_by_path[parent].create_child_client(live)

    for level in group_by_depth(path for path in paths if path not in clients_by_path):
        await run_for_each(level, connect_workspace)


def get_workspace_addresses(clients_by_path: dict[str, WorkspaceClient]) -> dict[str, dict[str, str]]:
    """Return the logical cluster ID and the URL of each workspace in `clients_by_path`, by path."""
    specs = {path: client.workspace["spec"] for path, client in clients_by_path.items() if path}
    return {path: {"clusterId": spec["cluster"], "url": spec.get("URL", "")} for path, spec in specs.items()}
