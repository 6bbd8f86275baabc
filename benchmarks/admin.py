"""Admin access to the sandbox's hub cluster, for peers that do not read a kubeconfig."""

import os
import ssl
from pathlib import Path


def get_hub_endpoint() -> tuple[int, ssl.SSLContext]:
    """Return the hub API server's loopback port, and an SSL context with the admin client certificate."""
    hub_directory = Path(os.environ["TENANTRY_SANDBOX"], "clusters/hub")
    ssl_context = ssl.create_default_context(cafile=hub_directory / "ca.crt")
    ssl_context.load_cert_chain(hub_directory / "admin.crt", hub_directory / "admin.key")
    return int((hub_directory / "port").read_text()), ssl_context
