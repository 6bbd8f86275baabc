"""The properties of each resource, with their keys in Pulumi's state. This is a stored format.

One struct has both the inputs and the outputs of a resource. None represents an absent property: an output in
a map of inputs, a property that an earlier release did not store, or one that is unknown in a preview.
`Encoded` values (see `encoding.py`) are decoded only by the getters, as most provider calls read few of them.
"""

from typing import Any

from msgspec import Struct, field

from tenantry.kube.client.credentials import Connection
from tenantry.kube.model.objects import Object
from tenantry.state.encoding import decode_as, decode_value
from tenantry.state.records import Encoded, InventoryDocument, Results

CHECK_ONLY_INPUTS = ("renew",)  # the providers' `check` removes them


class Properties(Struct, frozen=True):
    __repr__ = object.__repr__  # the fields contain secrets


class ClusterProperties(Properties, frozen=True):
    """The connection to a cluster and its identity. An IdentityCheck has no other properties."""

    connection: Encoded = field(name="connection", default="")
    identity: str = field(name="identity", default="")  # empty if the cluster has always been skipped

    def get_connection(self) -> Connection:
        return decode_as(self.connection, Connection)


class StackInventoryProperties(Properties, frozen=True):
    document: Encoded = field(name="inventory", default="")
    secrets: Encoded | None = field(name="secrets", default=None)  # to redact errors of a destroy

    def get_document(self) -> InventoryDocument:
        return decode_as(self.document, InventoryDocument) if self.document else InventoryDocument()


class SchedulerProperties(Properties, frozen=True):
    # Inputs. The provider copies none of the encoded ones to the outputs.
    inventory: Encoded | None = field(name="inventory", default=None)
    nodes: Encoded | None = field(name="nodes", default=None)  # a list of NodeRecord
    previous_results: Encoded | None = field(name="previous", default=None)
    payload: Encoded | None = field(name="payload", default=None)  # empty if there is nothing to apply
    secrets: Encoded | None = field(name="secrets", default=None)
    sensitive_fields: Encoded | None = field(name="sensitiveFields", default=None)
    skipped_clusters: list[str] | None = field(name="skippedClusters", default=None)
    update_count: int | None = field(name="updates", default=None)  # the number of payloads; `check` sets it
    # Outputs.
    results: Encoded | None = field(name="results", default=None)
    failures: Encoded | None = field(name="failures", default=None)
    drift_summary: str | None = field(name="drift", default=None)

    def get_results(self) -> Results:
        return decode_as(self.results, Results) if self.results else Results()


class InventoryProperties(ClusterProperties, frozen=True):
    """The inventory of one component on one cluster, before 0.3.0."""

    component: str = field(name="component", default="")
    owner: str = field(name="owner", default="")
    kinds: list[str] = field(name="kinds", default_factory=list)
    namespaces: Encoded = field(name="namespaces", default="")
    timeout: float = field(name="timeout", default=0)


class ObjectSetProperties(ClusterProperties, frozen=True):
    """The objects of one component on one cluster, before 0.3.0."""

    owner: str = field(name="owner", default="")
    objects: Encoded | None = field(name="objects", default=None)
    workspace_objects: Encoded | None = field(name="inside", default=None)
    policy_inputs: Encoded | None = field(name="about", default=None)
    tenants: Encoded | None = field(name="tenants", default=None)
    last_applied: Encoded | None = field(name="finished", default=None)
    addresses: Encoded | None = field(name="addresses", default=None)

    def get_objects(self) -> list[Object]:
        return decode_value(self.objects) if self.objects else []


class RolloutsProperties(Properties, frozen=True):
    """The objects and revisions of all apps, before 0.3.0."""

    # By app, then by cluster. It is only an input.
    clusters: dict[str, dict[str, ObjectSetProperties]] | None = field(name="clusters", default=None)
    histories: Encoded = field(name="histories", default="")
    secrets: Encoded | None = field(name="secrets", default=None)
    sensitive_fields: Encoded | None = field(name="sensitiveFields", default=None)
    tokens: dict[str, str] | None = field(name="tokens", default=None)  # each app's rollout ID

    def list_clusters(self) -> list[ObjectSetProperties]:
        return [cluster for clusters in (self.clusters or {}).values() for cluster in clusters.values()]

    def get_histories(self) -> dict[str, Any]:
        """Return each app's `RevisionHistory` as JSON."""
        return decode_value(self.histories) if self.histories else {}


class AccessReviewsProperties(Properties, frozen=True):
    """The confirmed grants of one cluster's edge nodes, before 0.3.0."""

    owner: str = field(name="owner", default="")
    grants: Encoded = field(name="grants", default="")


class CredentialsProperties(ClusterProperties, frozen=True):
    owner: str = field(name="owner", default="")
    serving_certificates: Encoded = field(name="serving", default="")  # each component has its own format
    user: str = field(name="user", default="")  # empty if no client certificate is required
    config_path: str = field(name="setting", default="")
    issue_count: int | None = field(name="issue", default=None)  # `check` sets it
    should_renew: bool | None = field(name="renew", default=None)  # `check` removes it
    # An output: a certificate and its key.
    client_key_pair: Encoded | None = field(name="client", default=None)


class FilesProperties(Properties, frozen=True):
    directory: str = field(name="folder", default="")
    names: list[str] = field(name="names", default_factory=list)
    contents: Encoded | None = field(name="texts", default=None)  # by file name


class DeclaredObjects(Properties, frozen=True):
    """The input to policies for one node."""

    objects: Encoded = field(name="objects", default="")
    workspace_objects: Encoded = field(name="inside", default="")
    policy_inputs: Encoded = field(name="about", default="")


class ReviewProperties(Properties, frozen=True):
    object_sets: dict[str, DeclaredObjects] | None = field(name="sets", default=None)
    # The clusters and encoded objects of the nodes that the run skips. Rules can read them, but check none.
    skipped_sets: Encoded | None = field(name="skippedSets", default=None)
    secrets: Encoded | None = field(name="secrets", default=None)


class FleetProperties(Properties, frozen=True):
    """The outputs of the Fleet component."""

    connections: Encoded | None = field(name="connections", default=None)
    secrets: Encoded | None = field(name="secrets", default=None)
    sensitive_fields: Encoded | None = field(name="sensitiveFields", default=None)
    release_secrets: Encoded | None = field(name="releaseSecrets", default=None)
    release_inputs: Encoded | None = field(name="releaseInputs", default=None)
    skipped_clusters: list[str] = field(name="skipped", default_factory=list)
    attempted_digest: str = field(name="attempted", default="")  # hashes the last update's inputs
    attempted_nodes: Encoded | None = field(name="attemptedNodes", default=None)  # the keys that it selected
    edges: Encoded | None = field(name="edges", default=None)
    endpoints: Encoded | None = field(name="endpoints", default=None)  # by identity

    def get_connections(self) -> dict[str, Connection]:
        """Return the latest connection to each cluster, by its identity."""
        encoded_connections = decode_value(self.connections) if self.connections else {}
        return {identity: decode_as(encoded, Connection) for identity, encoded in encoded_connections.items()}


class DeployedProperties(Properties, frozen=True):
    """The outputs of the Deployed component, which are stored only if an update completes."""

    digest: str | None = field(name="digest", default=None)
    nodes: Encoded | None = field(name="nodes", default=None)  # a list of NodeRecord
    snapshots: Encoded | None = field(name="snapshots", default=None)  # the nodes' input snapshots, by ID
    selection: str = field(name="selection", default="")  # the variables that limited the update
    suspended_units: list[str] | None = field(name="suspended", default=None)  # also those never deployed
    # Before 0.3.0.
    input_snapshot: Encoded | None = field(name="sources", default=None)
    halted_components: list[str] | None = field(name="halted", default=None)
