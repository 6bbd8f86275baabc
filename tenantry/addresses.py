"""Parses and classifies user-supplied hosts and addresses."""

from ipaddress import ip_address

from tenantry.errors import TenantryError


def parse_host_port(address: str) -> tuple[str, int]:
    """Split `address` into host and port, or raise TenantryError. An empty host defaults to 127.0.0.1."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise TenantryError(f"{address!r} is not host:port, such as 127.0.0.1:9464.")
    return host.strip("[]") or "127.0.0.1", int(port)


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback IP address or `localhost`."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
