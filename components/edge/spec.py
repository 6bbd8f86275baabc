"""The `tenantry:edge` section."""

from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from components.framework.apply_spec import AdoptingSpec
from components.framework.units import UnitSpec
from components.spec import DnsLabel, NonEmptyString, Seconds, Spec, require_pattern
from tenantry.addresses import parse_host_port
from tenantry.edge.node import USER_PREFIX
from tenantry.errors import TenantryError

WRITE_VERBS = ("create", "update", "patch", "delete")
MAX_NODE_NAME_LENGTH = 64 - len(USER_PREFIX)  # a certificate's common name has at most 64 characters
NodeName = Annotated[
    str,
    require_pattern(
        rf"[a-z0-9]([a-z0-9.-]{{0,{MAX_NODE_NAME_LENGTH - 2}}}[a-z0-9])?",
        f"a node's name: use up to {MAX_NODE_NAME_LENGTH} lower-case letters, digits, dots and -",
    ),
]
Resource = Annotated[
    str,
    require_pattern(
        r"[a-z0-9][a-z0-9.-]*(/[a-z]+)?", "a resource's plural name, such as pods/status or deployments.apps"
    ),
]
Verb = Literal["get", "list", "watch", "write", "create", "update", "patch", "delete"]


def _validate_https_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if (
            url.rstrip("/") == f"https://{parts.netloc}"
            and parts.hostname
            and parts.port != 0
            and "@" not in url
        ):
            return url.rstrip("/")
    raise ValueError("must be an https URL with no path, such as https://edge.example.com:10000")


def _validate_host_port(address: str) -> str:
    try:
        parse_host_port(address)
    except TenantryError:
        raise ValueError("is not host:port, such as 0.0.0.0:10000") from None
    return address


class AccessSpec(Spec):
    resource: Resource
    """A plural name, with its group and subresource if it has them: `pods/status`, `deployments.apps`."""
    verbs: Annotated[list[Verb], Field(min_length=1)]
    """The verbs to grant. `write` expands to create, update, patch and delete."""
    namespace: DnsLabel | None = None
    """Restricts the grant to this namespace. If unset, the grant is cluster-wide."""
    names: Annotated[list[NonEmptyString], Field(min_length=1)] | None = None
    """Restricts the grant to these objects. A list or watch must name one, and `write` excludes create."""
    api_group: Annotated[str, require_pattern(r"[a-z0-9.-]*", "an API group")] | None = None
    """The API group, as an alternative to a group suffix in `resource`."""

    @model_validator(mode="after")
    def _validate_grant(self) -> Self:
        if self.names and "create" in self.verbs and "/" not in self.resource:
            raise ValueError(
                "has names and create, which RBAC cannot limit by name. Split it into two entries"
            )
        if self.api_group and "." in self.resource:
            raise ValueError("specifies the group twice, in resource and in apiGroup")
        return self

    @property
    def expanded_verbs(self) -> set[str]:
        write_verbs = (
            WRITE_VERBS[bool(self.names) and "/" not in self.resource :] if "write" in self.verbs else ()
        )
        return {*self.verbs, *write_verbs} - {"write"}


class GroupSpec(Spec):
    access: list[AccessSpec] = []
    """The permissions to grant."""


class NodeSpec(GroupSpec):
    groups: list[NonEmptyString] = []
    """The groups whose permissions the node inherits."""


class EdgeSpec(AdoptingSpec, UnitSpec):
    nodes: dict[NodeName, NodeSpec]
    """The nodes, by name. The gateway impersonates each as `system:node:<name>`."""
    groups: dict[DnsLabel, GroupSpec] = {}
    """Permissions that several nodes share, by group name."""
    gateway_url: Annotated[str, AfterValidator(_validate_https_url)] = "https://127.0.0.1:10000"
    """The URL that nodes connect to. The gateway's certificate is valid for this host and loopback."""
    listen: Annotated[str, AfterValidator(_validate_host_port)] | None = None
    """The gateway's listen address. Defaults to loopback, on the port of `gatewayUrl`."""
    issue_kubeconfig: bool = True
    """Request the gateway's client certificate from the cluster."""
    api_server: NonEmptyString | None = None
    """The API server URL in the gateway's kubeconfig. Defaults to that of the cluster's context."""
    write_files_to: NonEmptyString | None = None
    """A directory on the machine that runs Pulumi, for `gateway/` and `nodes/`. Do not commit it."""
    timeout: Seconds = 60
    """Timeout in seconds for the grants to take effect."""

    @model_validator(mode="after")
    def _validate_group_references(self) -> Self:
        for name, node in self.nodes.items():
            for group in (group for group in node.groups if group not in self.groups):
                suggestion = "".join(
                    f". The nearest is {match}" for match in get_close_matches(group, self.groups, 1, 0)
                )
                raise ValueError(f"has node {name} in {group!r}, which is not in its groups{suggestion}")
        return self
