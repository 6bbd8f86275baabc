"""The parts of a network's declaration that are common to kcp and plain Kubernetes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from components.market_network.spec import API_GROUP, GATEWAY_KIND, NetworkSpec
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import ApplyOptions, DeclaredObject
from tenantry.kube.model.deletion_policy import DeletionPolicy, TeardownSpec
from tenantry.kube.model.objects import RBAC_GROUP, Object, ObjectRef, format_group_kind
from tenantry.kube.model.purge_rule import PurgeRule

APPLICATION_LABEL, NETWORK_LABEL, KIND_LABEL = (
    f"apps.{API_GROUP}/{name}" for name in ("application", "root", "root-kind")
)
COMPONENT_WORKSPACE = "app"
PEER_ROLE_NAME = "market-network-peers"


@dataclass(frozen=True)
class Network:
    name: str
    config_path: str
    spec: NetworkSpec
    documents: Mapping[str, Sequence[Document]]  # by app

    def list_peers(self, app: str) -> list[str]:
        """Return the names of all apps in the network except `app`."""
        return [peer for peer in self.spec.apps if peer != app]

    def build_apply_options(self, app: str, namespace: str) -> ApplyOptions:
        """Return the apply options of `app`, with `namespace` as the default namespace."""
        return self.spec.apps[app].build_apply_options(f"{self.config_path}.apps.{app}", namespace)

    def declare_network_objects(self, app: str, namespace: str, *bodies: Object) -> list[DeclaredObject]:
        """Declare `bodies`, which the network generates for `app`, with the default namespace `namespace`.

        They are always awaited, regardless of the app's `wait` option.
        """
        options = msgspec.structs.replace(
            self.build_apply_options(app, namespace), wait=True, timeout=self.spec.ready_timeout
        )
        return [DeclaredObject(body, f"app {app} of network {self.name}", options) for body in bodies]

    def build_metadata(self, app: str, name: str, child_workspace: str = "") -> Object:
        """Return the metadata of workspace `name` of `app`. On kcp, `child_workspace` is nested in it."""
        spec = self.spec.apps[app]
        deletion_policy = (
            DeletionPolicy.PROTECT
            if spec.protect
            else DeletionPolicy.RETAIN
            if spec.retain
            else DeletionPolicy.DELETE
        )
        # `TeardownSpec.type_label` takes its prefix from the first label of the selector.
        account_selector = (
            f"{APPLICATION_LABEL}={app},{NETWORK_LABEL}={self.name}" if spec.kind == GATEWAY_KIND else ""
        )
        teardown_spec = TeardownSpec(
            f"app {app} of network {self.name}",
            sorted({*self.spec.component_kinds}),
            account_selector,
            child_workspace,
        )
        labels = (
            self.spec.labels
            | spec.labels
            | {APPLICATION_LABEL: app, NETWORK_LABEL: self.name, KIND_LABEL: spec.kind}
        )
        return {
            "name": name,
            "labels": labels,
            "annotations": teardown_spec.build_annotations(deletion_policy),
        }

    def build_peer_rbac(
        self, role_kind: str, subjects: list[Object], extra_rules: Sequence[Object] = ()
    ) -> list[Object]:
        """Return a `role_kind` with the peer read rules and `extra_rules`, and its binding to `subjects`.

        Both are deleted on removal, even from a retained workspace.
        """
        read_rules = [
            {"apiGroups": [peer_read.api_group], "resources": peer_read.resources, "verbs": ["get", "list"]}
            for peer_read in self.spec.peer_read
        ]
        metadata = {
            "name": PEER_ROLE_NAME,
            "annotations": {ownership.ON_REMOVAL_ANNOTATION: DeletionPolicy.DELETE.value},
        }
        common_fields = {"apiVersion": f"{RBAC_GROUP}/v1", "metadata": metadata}
        role_ref = {"apiGroup": RBAC_GROUP, "kind": role_kind, "name": PEER_ROLE_NAME}
        return [
            common_fields | {"kind": role_kind, "rules": [*extra_rules, *read_rules]},
            common_fields | {"kind": f"{role_kind}Binding", "roleRef": role_ref, "subjects": subjects},
        ]

    def declare_contents(self, app: str, options: ApplyOptions) -> list[DeclaredObject]:
        """Declare the objects in the component workspace of `app`, with `options`.

        The reader ServiceAccount is added unless the app declares it.
        """
        stopped_kinds = self.spec.component_kinds if self.spec.apps[app].stopped else ()
        declared = [
            DeclaredObject(body, origin, options)
            for body, origin in self.documents[app]
            if format_group_kind(ObjectRef.from_object(body).group_kind) not in stopped_kinds
        ]
        reader = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": self.spec.reader}}
        declared_refs = (ObjectRef.from_object(item.body) for item in declared)
        local_namespaces = ("", "default", options.namespace)
        if any(
            ref._replace(namespace="") == ObjectRef.from_object(reader) and ref.namespace in local_namespaces
            for ref in declared_refs
        ):
            return declared
        return declared + self.declare_network_objects(app, options.namespace, reader)

    def build_purge_rules(self, app: str, *namespaces: str) -> list[PurgeRule]:
        """Return a rule that purges the component kinds from each of `namespaces` if `app` is stopped."""
        stopped_namespaces = namespaces if self.spec.apps[app].stopped else ()
        return [
            PurgeRule(self.spec.component_kinds, namespace, f"{app} is stopped", keeps_data=True)
            for namespace in stopped_namespaces
        ]
