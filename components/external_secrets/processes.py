"""The file names and command lines for the two ESO processes."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from components.external_secrets.certificates import LOOKAHEAD_INTERVAL
from components.external_secrets.spec import ExternalSecretsSpec
from tenantry.kube.model.objects import Object, get_labels

DEFAULT_DIRECTORY = "/etc/external-secrets"
KUBECONFIG_FILE = "kubeconfig"
CA_CERT_FILE = "ca.crt"
CERT_FILE = "tls.crt"
KEY_FILE = "tls.key"
# From this version on, the controller has a health listener that binds all interfaces by default.
MIN_LIVE_ADDR_VERSION = (0, 20)


def get_bundle_version(bundle: Iterable[Object]) -> tuple[int, int]:
    """Return (major, minor) from the first version label in `bundle`, or (0, 0) if there is none."""
    matches = (
        re.match(r"v?(\d+)\.(\d+)", get_labels(body).get("app.kubernetes.io/version", "")) for body in bundle
    )
    return next(((int(match[1]), int(match[2])) for match in matches if match), (0, 0))


def build_commands(spec: ExternalSecretsSpec, version: tuple[int, int]) -> dict[str, str]:
    """Return the shell commands for the controller and the webhook of `spec`, for ESO `version`."""
    directory = Path(spec.write_files_to or DEFAULT_DIRECTORY).expanduser().absolute()
    # A SecretStore without `auth` would use any cloud credentials in the environment or under HOME.
    env_prefix = [
        "env",
        "-i",
        "PATH=/usr/local/bin:/usr/bin:/bin",
        f"HOME={directory}",
        f"KUBECONFIG={directory / KUBECONFIG_FILE}",
    ]
    url = urlsplit(spec.webhook_url)
    # The webhook has no flag that binds its port to a single interface.
    confine_prefix = ["tenantry", "confine", url.netloc if url.port else f"{url.netloc}:443", "--"]
    controller_arguments = ["--metrics-addr=0", "--enable-leader-election=false"]
    webhook_arguments = [
        "webhook",
        f"--port={url.port or 443}",
        f"--cert-dir={directory}",
        "--dns-name=localhost",
        f"--lookahead-interval={LOOKAHEAD_INTERVAL.days * 24}h",
        "--check-interval=1h",
        "--metrics-addr=0",
        "--healthz-addr=0",
    ]
    if version >= MIN_LIVE_ADDR_VERSION:
        controller_arguments.append("--live-addr=0")
    return {
        "controller": shlex.join([*env_prefix, spec.program, *controller_arguments]),
        "webhook": shlex.join([*confine_prefix, *env_prefix, spec.program, *webhook_arguments]),
    }
