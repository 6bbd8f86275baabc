"""Certificates, kubeconfigs and files for components that serve processes outside the cluster."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import pulumi

from components.framework.cluster_resources import ClusterResources
from components.framework.component_plan import ComponentPlan, StackPlan
from components.framework.declare import DeclareContext
from components.framework.state import PreviousState
from providers.credentials import Credentials, decode_client_pair
from providers.files import Files
from providers.runtime.inputs import as_secret_input
from tenantry import pki
from tenantry.errors import TenantryError
from tenantry.kube.client import kubeconfig
from tenantry.kube.client.csr import SIGNING_REQUESTS
from tenantry.kube.diff.formatting import format_section
from tenantry.kube.model.objects import GroupKind
from tenantry.state.encoding import decode_as, encode_value
from tenantry.state.parser import StoredResource
from tenantry.state.records import format_resource_name
from tenantry.state.schema import CredentialsProperties, FilesProperties

T = TypeVar("T")
C = TypeVar("C")  # the certificates that a component signs itself


def reject_shared_directories(directories: Iterable[str | None], section: str) -> None:
    """Raise TenantryError, naming `section`, if two of `directories` resolve to the same path."""
    paths = [Path(directory).expanduser().resolve() for directory in directories if directory]
    if len(set(paths)) < len(paths):
        raise TenantryError(f"tenantry:{section}: each cluster needs its own writeFilesTo directory.")


@dataclass(frozen=True, repr=False)
class CredentialsPlan(Generic[C]):
    stored: C  # empty if the component is new
    desired: C
    renews_client_certificate: bool


@dataclass(frozen=True)
class CredentialIssuer(Generic[C]):
    """The settings of one component's credentials on one cluster."""

    certificates_type: type[C]
    config_path: str
    user: str  # the subject of the client certificate that the cluster issues; empty for none
    context: str  # the kubeconfig's context name
    server: str | None  # the kubeconfig's server URL; None for the URL that this program uses

    @property
    def kinds(self) -> frozenset[GroupKind]:
        return frozenset({SIGNING_REQUESTS.group_kind} if self.user else ())

    def plan_credentials(
        self, context: DeclareContext, renew_certificates: Callable[[C], C]
    ) -> CredentialsPlan[C]:
        """Return the plan for the cluster of `context`.

        `renew_certificates` maps the stored certificates to valid ones.
        """
        stored, client_pair = self.read_stored(
            context.state.stack.get_credentials(context.stored.owner) if context.stored else None
        )
        # A new certificate has no effect until an operator delivers it, so a reconcile run signs none.
        desired = stored if context.run_context.is_reconcile_run else renew_certificates(stored)
        renews_client = bool(self.user) and (not client_pair or pki.is_past_half_life(client_pair[0]))
        return CredentialsPlan(stored, desired, renews_client)

    def read_stored(self, resource: StoredResource[CredentialsProperties] | None) -> tuple[C, list[str]]:
        """Return the certificates in the stored `resource`, and the client certificate with its key."""
        if not resource:
            return self.certificates_type(), []
        certificates = decode_as(resource.outputs.serving_certificates, self.certificates_type)
        return certificates, decode_client_pair(resource.outputs.client_key_pair)

    def format_plan(self, plan: CredentialsPlan[C], is_new_by_title: Mapping[str, object]) -> str:
        """Return the plan text for `plan`. `is_new_by_title` tells which of its certificates are new."""
        titles = {**is_new_by_title, f"a client certificate for {self.user}": plan.renews_client_certificate}
        return format_section(
            f"{self.config_path}: certificates", [f"+ issue {title}" for title in titles if titles[title]]
        )


@dataclass(frozen=True, repr=False)
class _Issued(Generic[C]):
    resource: Credentials
    certificates: C
    component_plan: ComponentPlan


class IssuedCredentials(Generic[C]):
    """The resources that store the credentials, and the Outputs that derive from them.

    For a skipped unit the stored resources are kept unchanged. If there are none, the Outputs are None.
    """

    def __init__(self, issuer: CredentialIssuer[C], resources: ClusterResources) -> None:
        """The `details` of the component's DeclareResult must be its CredentialsPlan."""
        self._issuer, self._cluster_resources = issuer, resources
        self._build_files: Callable[[C], FilesProperties] | None = None
        self._issued = asyncio.ensure_future(self._register_credentials())
        resources.tasks.prerequisites.append(asyncio.ensure_future(self._register_files()))

    def derive_secret(self, select: Callable[[C], T]) -> pulumi.Output[T]:
        """Return `select(certificates)`. It is unknown while the resource is, as `up` signs new ones."""
        return self._derive_output(lambda issued, _: select(issued.certificates))

    def derive_plaintext(self, select: Callable[[C], str]) -> pulumi.Output[str]:
        """Return `select(certificates)` as a non-secret Output."""
        return pulumi.Output.unsecret(self.derive_secret(select))

    def render_kubeconfig(self) -> pulumi.Output[str]:
        def render_from_outputs(issued: _Issued[C], encoded_key_pair: str) -> str:
            endpoint, key_pair = issued.component_plan.endpoint, decode_client_pair(encoded_key_pair)
            if not (endpoint and key_pair):
                return ""
            server = self._issuer.server or endpoint.server
            server_name = "" if self._issuer.server else endpoint.server_name
            context = kubeconfig.KubeconfigContext(
                self._issuer.context, server, endpoint.ca, key_pair[0], key_pair[1], server_name
            )
            return kubeconfig.render_kubeconfig([context])

        return self._derive_output(render_from_outputs)

    def write_files(
        self, directory: str, list_names: Callable[[C], Collection[str]], contents: pulumi.Output[Any]
    ) -> None:
        """Write `contents`, by file name, to `directory`. `list_names` returns the names in a preview."""
        self._build_files = lambda certificates: FilesProperties(
            directory, sorted(list_names(certificates)), as_secret_input(contents.apply(encode_value))
        )

    def _derive_output(self, select: Callable[[_Issued[C], str], T]) -> pulumi.Output[T]:
        async def resolve_value() -> Any:
            if issued := await self._issued:
                return issued.resource.client_key_pair.apply(partial(select, issued))
            return pulumi.UNKNOWN if (await self._cluster_resources.get_plan()).is_pending else None

        return pulumi.Output.secret(pulumi.Output.from_input(resolve_value()))

    async def _register_credentials(self) -> _Issued[C] | None:
        resources, issuer = self._cluster_resources, self._issuer
        item, inventory = await resources.get_plan(), await resources.tasks.inventory
        stored = (await resources.tasks.state).stack.get_credentials(item.owner)
        options = _build_options(resources.parent, inventory, stored)
        if not item.units:
            return (
                _Issued(_keep_credentials(item, stored, options), issuer.read_stored(stored)[0], item)
                if stored
                else None
            )
        plan: CredentialsPlan[C] = item.details
        inputs = CredentialsProperties(
            connection=as_secret_input(encode_value(item.connection)),
            identity=item.identity,
            owner=item.owner,
            serving_certificates=as_secret_input(encode_value(plan.desired)),
            user=issuer.user,
            config_path=f"{issuer.config_path}.issueKubeconfig",
            should_renew=plan.renews_client_certificate,
        )
        return _Issued(
            Credentials(format_resource_name(item.component, item.cluster), inputs, options),
            plan.desired,
            item,
        )

    async def _register_files(self) -> list[pulumi.Resource]:
        """Register the Files resource, if there is one. Return it and the Credentials."""
        if not (issued := await self._issued):
            return []
        resources, item = self._cluster_resources, issued.component_plan
        stored = _get_stored_files(item, await resources.tasks.state)
        if item.units:
            inputs = self._build_files(issued.certificates) if self._build_files else None
        else:
            inputs = _mark_secret_contents(stored.outputs) if stored else None
        options = _build_options(resources.parent, await resources.tasks.inventory, stored)
        return [
            issued.resource,
            *([Files(format_resource_name(item.component, item.cluster), inputs, options)] if inputs else []),
        ]


def keep_undeclared_credentials(
    plan: StackPlan, state: PreviousState, parent: pulumi.Resource, inventory: pulumi.Resource
) -> list[pulumi.Resource]:
    """Register, under `parent`, the credentials in `state` of each component that `plan` has yet to remove.

    Pulumi would otherwise delete the CA of a unit whose removal the run skips.
    """
    resources: list[pulumi.Resource] = []
    for item in plan.component_plans:
        if (
            not item.registration
            and not item.is_removed
            and (stored := state.stack.get_credentials(item.owner))
        ):
            resources.append(_keep_credentials(item, stored, _build_options(parent, inventory, stored)))
            if files := _get_stored_files(item, state):
                resources.append(
                    Files(
                        files.name,
                        _mark_secret_contents(files.outputs),
                        _build_options(parent, inventory, files),
                    )
                )
    return resources


def _keep_credentials(
    item: ComponentPlan, stored: StoredResource[CredentialsProperties], options: pulumi.ResourceOptions
) -> Credentials:
    inputs = msgspec.structs.replace(
        stored.outputs,
        connection=as_secret_input(stored.outputs.connection),
        serving_certificates=as_secret_input(stored.outputs.serving_certificates),
        issue_count=None,
        client_key_pair=None,
    )
    return Credentials(format_resource_name(item.component, item.cluster), inputs, options)


def _get_stored_files(item: ComponentPlan, state: PreviousState) -> StoredResource[FilesProperties] | None:
    credentials = state.stack.get_credentials(item.owner)
    return state.stack.get_files(credentials.name) if credentials else None


def _mark_secret_contents(files: FilesProperties) -> FilesProperties:
    return msgspec.structs.replace(files, contents=as_secret_input(files.contents))


def _build_options(
    parent: pulumi.Resource, inventory: pulumi.Resource, stored: StoredResource[Any] | None
) -> pulumi.ResourceOptions:
    """Return options whose alias preserves the `stored` resource if its name or its parent changes."""
    return pulumi.ResourceOptions(
        parent=parent, depends_on=[inventory], aliases=[stored.urn] if stored else []
    )
