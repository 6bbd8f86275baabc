"""The External Secrets component.

Credentials are issued first, so that both processes can start once the in-cluster install is deleted.
"""

from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pulumi

from components.component import Component
from components.external_secrets import processes
from components.external_secrets.bundle import load_bundle
from components.external_secrets.certificates import ServingCertificates, load_authority, renew_certificates
from components.external_secrets.classify import (
    CONTROLLER_BINDING,
    CONTROLLER_USER,
    build_webhook_configuration,
    classify_bundle,
)
from components.external_secrets.migration import plan_migration
from components.external_secrets.spec import BundleSpec, ExternalSecretsSpec
from components.fleet import Fleet
from components.framework.cluster_resources import ClusterResources
from components.framework.component_plan import ComponentPlan
from components.framework.credentials import CredentialIssuer, IssuedCredentials, reject_shared_directories
from components.framework.declare import DeclareContext, DeclareResult
from components.framework.snapshot import InputSnapshot
from components.framework.units import Unit
from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.change import Action
from tenantry.kube.model.declaration import ApplyOptions, Declaration, DeclaredObject
from tenantry.kube.model.objects import ObjectRef, build_policy_input


@dataclass(frozen=True)
class ExternalSecretsArgs:
    fleet: Fleet
    installs: Mapping[str, ExternalSecretsSpec]  # by cluster


class ExternalSecretsBeside(Component):
    def __init__(
        self, name: str, args: ExternalSecretsArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        """Register the component `name` on each cluster in `args.installs`."""
        super().__init__("ExternalSecretsBeside", name, args.fleet, opts)
        units = [
            (Unit(f"externalSecrets.{cluster}", spec), [cluster]) for cluster, spec in args.installs.items()
        ]
        units_by_cluster = self.add_units(units, "")
        reject_shared_directories((spec.write_files_to for spec in args.installs.values()), "externalSecrets")
        self.outputs: dict[str, dict[str, Any]] = {}
        inputs = args.fleet.run_context.inputs
        bundle_loader = cache(partial(load_bundle, inputs=inputs))
        self._installs = {
            cluster: _Install(cluster, args.installs[cluster], bundle_loader, inputs)
            for cluster in units_by_cluster
        }
        self.deploy_to_clusters(name, units_by_cluster)

    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        """Return the objects of the install on the cluster of `context`."""
        return await self._installs[context.client.cluster].declare_objects(context)

    def register_resources(self, resources: ClusterResources) -> None:
        """Register the credentials for the cluster of `resources`, and add its outputs."""
        install = self._installs[resources.cluster]
        commands = resources.derive_output(install.build_commands)
        self.outputs[resources.cluster] = {
            "files": install.export_files(IssuedCredentials(install.issuer, resources)),
            "commands": commands,
        }


class _Install:
    """The ESO install on one cluster."""

    def __init__(
        self,
        cluster: str,
        spec: ExternalSecretsSpec,
        bundle_loader: Callable[[BundleSpec], list[Document]],
        inputs: InputSnapshot,
    ) -> None:
        self.cluster, self.spec, self.config_path = cluster, spec, f"externalSecrets.{cluster}"
        self._bundle_loader, self._inputs = bundle_loader, inputs
        user = CONTROLLER_USER if spec.issue_kubeconfig else ""
        self.issuer = CredentialIssuer(
            ServingCertificates, self.config_path, user, "external-secrets", spec.api_server
        )

    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        """Return the objects and the migration for `context`, with the `CredentialsPlan` as `details`."""
        spec = self.spec
        try:
            bundle = self._bundle_loader(spec.bundle)
            custom_ca = load_authority(spec.ca, self._inputs) if spec.ca else None
        except TenantryError as error:
            raise TenantryError(f"tenantry:{self.config_path}: {error}") from None
        classification = classify_bundle(bundle, spec.legacy_namespace, f"tenantry:{self.config_path}")
        credentials = self.issuer.plan_credentials(
            context, lambda stored: renew_certificates(stored, spec.webhook_url, custom_ca)
        )
        certificates = credentials.desired
        webhook_configurations = [
            Document(
                build_webhook_configuration(
                    body, spec.webhook_url, certificates.ca_cert, spec.failure_policy
                ),
                origin,
            )
            for body, origin in classification.webhooks
        ]
        documents = [
            *classification.kept,
            Document(CONTROLLER_BINDING, self.config_path),
            *webhook_configurations,
        ]
        desired_by_ref = {ObjectRef.from_object(body)._replace(namespace=""): body for body, _ in documents}
        pre_apply_changes = await plan_migration(context, spec, desired_by_ref, classification.retired)
        absent_count = len(classification.retired) - sum(
            change.action is Action.DELETE_UNOWNED for change in pre_apply_changes
        )
        note = (
            f"{absent_count} objects of the in-cluster install ({spec.legacy_namespace}) are already absent"
        )
        # Adoption is safe, because `plan_migration` has rejected every object that is not ESO's.
        options = ApplyOptions(self.config_path, adopt=True, timeout=spec.establish_timeout)
        properties = {
            "bundle": spec.bundle.model_dump(),
            "retired": [ref.to_json() for ref in classification.retired],
        }
        is_new_ca = certificates.ca_key and certificates.ca_cert != credentials.stored.ca_cert
        declaration = Declaration(
            [DeclaredObject(body, origin, options) for body, origin in documents],
            pre_apply_changes,
            extra_kinds=self.issuer.kinds,
            notes=[note] if absent_count > 0 and not context.stored else [],
            timeout=spec.retire_timeout,
        )
        return DeclareResult(
            declaration,
            credentials,
            plan_texts=[
                self.issuer.format_plan(credentials, _compare_certificates(credentials.stored, certificates))
            ],
            generated_values=frozenset(
                [b64encode(certificates.ca_cert.encode()).decode()] if is_new_ca else []
            ),
            policy_inputs=[
                build_policy_input(
                    "ExternalSecretsBeside", self.cluster, properties | {"expectWebhook": spec.expect_webhook}
                )
            ],
        )

    def build_commands(self, item: ComponentPlan) -> Any:
        """Return the commands that start ESO, for the version that `item` declares or keeps."""
        stored_objects = (body for _, body, _ in item.list_stored_objects(item.skipped_units))
        return processes.build_commands(
            self.spec, processes.get_bundle_version([*item.plan.objects.values(), *stored_objects])
        )

    def export_files(self, credentials: IssuedCredentials[ServingCertificates]) -> dict[str, Any]:
        """Return the files for `credentials` by name, and write them if `writeFilesTo` is set."""
        spec = self.spec
        files = {
            processes.CA_CERT_FILE: credentials.derive_plaintext(lambda certificates: certificates.ca_cert)
        }
        if not spec.ca or spec.ca.key:
            files[processes.CERT_FILE] = credentials.derive_plaintext(lambda certificates: certificates.cert)
            files[processes.KEY_FILE] = credentials.derive_secret(lambda certificates: certificates.key)
        if spec.issue_kubeconfig:
            files[processes.KUBECONFIG_FILE] = credentials.render_kubeconfig()
        if spec.write_files_to:
            credentials.write_files(spec.write_files_to, lambda _: files.keys(), pulumi.Output.all(**files))
        return files


def _compare_certificates(old: ServingCertificates, new: ServingCertificates) -> dict[str, object]:
    return {
        "the webhook's CA": new.ca_key and new.ca_cert != old.ca_cert,
        "the webhook's serving certificate": new.cert and new.cert != old.cert,
    }
