"""The `tenantry:marketNetworks` section."""

from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from components.framework.sources import FilesSpec
from components.framework.units import RemovalSpec, UnitSpec
from components.spec import DnsLabel, LabelValue, NonEmptyString, Seconds, Spec, require_pattern

API_GROUP = "socialweb.computer"
GATEWAY_KIND = "Gateway"
APP_KINDS = ("MarketBidder", "MarketRequester", GATEWAY_KIND, "SshGateway")
COMPONENT_KINDS_BY_GROUP = {
    API_GROUP: (
        "Bidder GuestControlPlane Pds Requester GatewayAPI SshServer Plc Relay IngressProxy DispatcherTLS"
    ),
    f"policy.{API_GROUP}": "PolicyEngine PolicyWorkflow PolicyWorkflowRun PolicyTrigger",
    f"exposure.{API_GROUP}": "Service Exposure",
}

KindName = Annotated[
    str, require_pattern(r"[A-Z]\w*(\.[a-z0-9-]+)*", f"a kind with its group, such as Bidder.{API_GROUP}")
]
Resource = Annotated[
    str, require_pattern(r"[a-z0-9-]+", "a resource's plural name, such as marketidentities")
]


def _validate_app_kind(kind: str) -> str:
    """Reject a `kind` that is a near match of a built-in kind. Other custom kinds are allowed.

    Removing an app with a misspelled `Gateway` kind would not delete its account workspaces.
    """
    kinds_by_lowercase = {name.lower(): name for name in APP_KINDS}
    if kind not in APP_KINDS and (
        close_matches := get_close_matches(kind.lower(), kinds_by_lowercase, 1, 0.9)
    ):
        raise ValueError(f"looks like a misspelling of {kinds_by_lowercase[close_matches[0]]}")
    return kind


class AppSpec(FilesSpec, RemovalSpec):
    kind: Annotated[
        str,
        require_pattern(r"[A-Za-z]([\w.-]{0,61}[A-Za-z0-9])?", "a kind's name"),
        AfterValidator(_validate_app_kind),
    ]
    """`MarketBidder`, `MarketRequester`, `Gateway`, `SshGateway`, or a custom kind."""
    labels: dict[str, LabelValue] = {}
    """Labels for the app's workspaces."""
    stopped: bool = False
    """Delete the app's components, and keep its other objects."""
    protect: bool = False
    """Reject removing the app or destroying the stack. To allow either, unset it and run `up` first."""
    retain: bool = False
    """When the app is removed, orphan its workspaces and their contents. Its grants are still deleted."""


class PeerReadSpec(Spec):
    api_group: Annotated[str, require_pattern(r"[a-z0-9.-]*", "an API group")]
    """The API group. Empty for the core group."""
    resources: Annotated[list[Resource], Field(min_length=1)]
    """Plural resource names."""


class OwnerSpec(Spec):
    username: NonEmptyString
    """The owner's user name."""
    groups: list[NonEmptyString] = []
    """The owner's groups."""


class NetworkSpec(UnitSpec):
    cluster: NonEmptyString
    """The cluster that the network is deployed on."""
    apps: dict[DnsLabel, AppSpec]
    """The apps, by name. Each name is a DNS label."""
    name: DnsLabel | None = None
    """Used in workspace names. To change the network's key and keep them, set this to the old key."""
    labels: dict[str, LabelValue] = {}
    """Labels for all workspaces of the network."""
    reserved_names: list[NonEmptyString] = ["global", "relay", "alice", "bob", "dev", "app", "*-provider"]
    """Glob patterns that an app's name must not match."""
    reader: DnsLabel = "pds"
    """The service account, in each component workspace, that may read its peers."""
    peer_read: list[PeerReadSpec] = [PeerReadSpec(api_group=API_GROUP, resources=["marketidentities"])]
    """The resources that `reader` may get and list. Defaults to `marketidentities.socialweb.computer`."""
    component_kinds: list[KindName] = [
        f"{kind}.{group}" for group, kinds in COMPONENT_KINDS_BY_GROUP.items() for kind in kinds.split()
    ]
    """Kinds that `stopped` deletes, as `Kind.group`. Defaults to the 16 component and policy kinds."""
    workspace_owner: OwnerSpec = OwnerSpec(username="shard-admin", groups=["system:masters"])
    """On kcp, the owner of a new workspace. It is sent only on create."""
    ready_timeout: Seconds = 60
    """Timeout in seconds for a workspace to become ready."""
    retire_timeout: Seconds = 120
    """Timeout in seconds for stopping an app, and for each step of a removal."""

    @model_validator(mode="after")
    def _validate_app_names(self) -> Self:
        if reserved_apps := [
            app for app in self.apps if any(fnmatchcase(app, pattern) for pattern in self.reserved_names)
        ]:
            raise ValueError(
                f"has an app named {', '.join(reserved_apps)}. "
                "These names are reserved for the network's own "
                f"workspaces: {', '.join(self.reserved_names)}. Choose another, or set reservedNames"
            )
        return self
