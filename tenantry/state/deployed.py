"""Groups a stack's stored nodes into what `status`, `watch` and `refresh` compare with a cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tenantry.kube.client.credentials import Connection
from tenantry.kube.diff.redaction import Redactor
from tenantry.kube.model.object_rules import ObjectRules
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.state.encoding import decode_as, decode_value
from tenantry.state.parser import StoredComponent
from tenantry.state.records import HoldReason, NodeRecord
from tenantry.state.redaction import register_node
from tenantry.state.tenant_namespaces import TenantNamespaces


@dataclass(frozen=True)
class DeployedComponent:
    """A component on one cluster, or those of its units that are in the same state."""

    component: str
    stored: StoredComponent
    nodes: Sequence[NodeRecord]
    hold_reason: HoldReason | None
    redactor: Redactor = field(repr=False, compare=False)  # shared by the whole deployment

    @property
    def connection(self) -> Connection:
        return self.stored.connection

    @property
    def cluster(self) -> str:
        return self.stored.cluster

    @property
    def is_excluded(self) -> bool:
        """Whether the stack file excludes it from runs, so that it is not compared with its cluster."""
        return self.hold_reason in (HoldReason.SKIPPED, HoldReason.SUSPENDED)

    @property
    def lists_all_objects(self) -> bool:
        """Whether every other object with the component's owner label is due to be retired."""
        return len(self.nodes) == len(self.stored.nodes) and not any(
            node.has_deferred_deletes for node in self.nodes
        )

    @cached_property
    def objects(self) -> list[Object]:
        return list(
            {ObjectRef.from_object(body): body for node in self.nodes for body in node.get_objects()}.values()
        )

    @cached_property
    def rules(self) -> dict[ObjectRef, ObjectRules]:
        return {ref: rules for node in self.nodes for rules, refs in node.rules for ref in refs}

    @property
    def tenants(self) -> TenantNamespaces | None:
        return next((decode_as(node.tenants, TenantNamespaces) for node in self.nodes if node.tenants), None)

    def get_workspace_objects(self) -> dict[str, list[Object]]:
        """Return the objects in each kcp workspace, by its path."""
        documents = (decode_value(node.workspace_objects) for node in self.nodes if node.workspace_objects)
        return {path: objects for document in documents for path, objects in document.items()}

    def get_policy_inputs(self) -> list[Object]:
        return [
            body for node in self.nodes if node.policy_inputs for body in decode_value(node.policy_inputs)
        ]


def list_deployed_components(
    components: Iterable[StoredComponent], skipped_clusters: Sequence[str], redactor: Redactor
) -> Iterator[DeployedComponent]:
    """Yield the groups of the nodes of `components`, and register their objects with `redactor`.

    If a component has several groups, each is named for its units.
    """
    for stored in components:
        groups: defaultdict[tuple[HoldReason | None, str], list[NodeRecord]] = defaultdict(list)
        for node in stored.nodes:
            register_node(redactor, node)
            groups[node.hold_reason, node.tenants].append(node)
        for (hold_reason, _), nodes in groups.items() or [((HoldReason.UNFINISHED, ""), [])]:
            name = (
                ",".join(node.unit or stored.component for node in nodes)
                if len(groups) > 1
                else stored.component
            )
            redactor.add_public_names([name, stored.cluster])
            reason = HoldReason.SKIPPED if stored.cluster in skipped_clusters else hold_reason
            yield DeployedComponent(name, stored, nodes, reason, redactor)
