"""The `externalSecrets` section of the stack file."""

import re
from contextlib import suppress
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from components.framework.units import UnitSpec
from components.spec import NonEmptyString, Seconds, Sha256, Spec
from tenantry.addresses import is_loopback


def _validate_loopback_url(url: str) -> str:
    with suppress(ValueError):  # for example, a non-numeric port
        parts = urlsplit(url)
        has_valid_parts = parts.username is None and not re.search(r"[?#\s]", url) and parts.port != 0
        if parts.scheme == "https" and is_loopback(parts.hostname or "") and has_valid_parts:
            return url.rstrip("/")
    raise ValueError("must be an https URL on loopback with no user or query, such as https://localhost:9443")


def _validate_namespace(name: str) -> str:
    if not name.strip():
        raise ValueError("is empty. It names the namespace that the in-cluster install is retired from")
    if name.strip("abcdefghijklmnopqrstuvwxyz0123456789-"):
        raise ValueError("is not a namespace's name")
    return name


class BundleSpec(Spec):
    path: NonEmptyString | None = None
    """The path of the bundle file."""
    url: NonEmptyString | None = None
    """The URL of the bundle, as an alternative to `path`."""
    sha256: Sha256
    """The expected SHA-256 digest of the bundle, verified on every run."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.path is None) == (self.url is None):
            raise ValueError("needs a path or a url, and not both")
        if self.url and urlsplit(self.url).scheme not in ("http", "https"):
            raise ValueError("has a url that is not http or https")
        return self


class AuthoritySpec(Spec):
    """A user-supplied CA. Without `key`, the user must issue the serving certificate."""

    cert: NonEmptyString
    """The CA certificate, as a PEM string or a path."""
    key: NonEmptyString | None = Field(default=None, repr=False)
    """The CA's private key, as a PEM string or a path. If unset, you must issue the serving certificate."""


class ExternalSecretsSpec(UnitSpec):
    bundle: BundleSpec
    """A release's `external-secrets.yaml`."""
    legacy_namespace: Annotated[str, AfterValidator(_validate_namespace)]
    """The namespace of the in-cluster install, whether or not one exists."""
    webhook_url: Annotated[str, AfterValidator(_validate_loopback_url)]
    """The https loopback URL at which each API server calls the webhook."""
    failure_policy: Literal["Ignore", "Fail"] = "Ignore"
    """`Fail` blocks writes of ESO's objects while the webhook is down. `Ignore` admits them."""
    ca: AuthoritySpec | None = None
    """A custom CA for the webhook. By default a CA is generated."""
    issue_kubeconfig: bool = True
    """Request the controller's client certificate from the cluster."""
    api_server: NonEmptyString | None = None
    """The API server URL in the controller's kubeconfig. Defaults to that of the cluster's context."""
    write_files_to: NonEmptyString | None = None
    """A directory for the credential files, on the machine that runs Pulumi. Do not commit it."""
    program: NonEmptyString = "external-secrets"
    """The ESO binary in the commands: a path, or a name in /usr/local/bin, /usr/bin or /bin."""
    expect_webhook: bool = True
    """`tenantry status` reports the install as unhealthy if the webhook does not respond."""
    adopt: bool = False
    """Adopt ESO's objects from another stack, such as one whose state is lost."""
    retire_timeout: Seconds = 120
    """Timeout in seconds for the deletion of the in-cluster install."""
    establish_timeout: Seconds = 60
    """Timeout in seconds for the CRDs to become Established."""
