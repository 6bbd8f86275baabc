"""The Credentials resource: stores a serving certificate, and issues and renews a client certificate."""

import msgspec
import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource, UpdateResult

from providers.runtime.base import Provider
from providers.runtime.connection import open_client
from providers.runtime.request import ProviderRequest, handle_request
from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.state.encoding import decode_value, encode_value, is_same_value
from tenantry.state.properties import PropertyMap, encode_properties
from tenantry.state.schema import CredentialsProperties


class CredentialsProvider(Provider[CredentialsProperties]):
    """Delete is a no-op: a certificate cannot be revoked, and its RBAC binding holds its permissions."""

    schema = CredentialsProperties

    def check_inputs(
        self, olds: CredentialsProperties, news: CredentialsProperties, _request: ProviderRequest
    ) -> CredentialsProperties:
        """Return `news` with the `issue_count` of `olds`, incremented on a renewal."""
        issue_count = (olds.issue_count or 0) + bool(news.should_renew)
        return msgspec.structs.replace(news, issue_count=issue_count, should_renew=None)

    def diff_inputs(self, olds: CredentialsProperties, news: CredentialsProperties) -> DiffResult:
        """Report a change if the client or the serving certificates differ between `olds` and `news`."""
        is_same_client = (olds.issue_count, olds.user, olds.identity) == (
            news.issue_count,
            news.user,
            news.identity,
        )
        is_same_server = is_same_value(olds.serving_certificates, news.serving_certificates)
        return DiffResult(changes=not is_same_client or not is_same_server)

    def create(self, props: PropertyMap) -> CreateResult:
        """Issue the client certificate that `props` requests, and return the owner as the resource ID."""
        return CreateResult(self.decode_inputs(props).owner, self.update("", {}, props).outs)

    def update(self, _id: str, olds: PropertyMap, news: PropertyMap) -> UpdateResult:
        """Return `news` with the client key pair of `olds`, or with a new one if a renewal is required."""
        inputs = self.decode_inputs(news)
        key_pair = _ensure_client_key_pair(self.decode_inputs(olds), inputs)
        return UpdateResult(encode_properties(msgspec.structs.replace(inputs, client_key_pair=key_pair)))


class Credentials(Resource, module="tenantry", name="Credentials"):
    def __init__(self, name: str, inputs: CredentialsProperties, opts: pulumi.ResourceOptions) -> None:
        secret_opts = pulumi.ResourceOptions(additional_secret_outputs=["client"])
        property_map = encode_properties(inputs) | {"client": None}
        super().__init__(CredentialsProvider(), name, property_map, opts.merge(secret_opts))
        self.client_key_pair: pulumi.Output[str] = pulumi.get(self, "client")


def decode_client_pair(encoded_pair: str | None) -> list[str]:
    """Return `[certificate, key]` from `encoded_pair`, or an empty list if none was requested."""
    return list(decode_value(encoded_pair)) if encoded_pair else []


def _ensure_client_key_pair(olds: CredentialsProperties, news: CredentialsProperties) -> str:
    if not news.user:
        return ""
    if olds.client_key_pair and olds.issue_count == news.issue_count:
        return olds.client_key_pair
    with handle_request() as request:
        return encode_value(request.run(_issue_client_certificate(news, request)))


async def _issue_client_certificate(props: CredentialsProperties, request: ProviderRequest) -> list[str]:
    from tenantry.kube.client.csr import request_client_certificate

    async with open_client(props.get_connection(), props.identity, request.run_state) as client:
        try:
            return list(await request_client_certificate(client, props.owner, props.user, props.user))
        except ClusterUnreachableError:
            raise
        except TenantryError as error:
            raise TenantryError(
                f"cluster {client.cluster}: cannot issue a client certificate for {props.user}: {error}. "
                f"Allow the request, or set {props.config_path} to false and issue the certificate manually."
            ) from None
