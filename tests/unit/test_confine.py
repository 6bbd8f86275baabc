import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.objects import has_exited, wait_until

# The server listens on all interfaces and sends their names to each client.
SERVER_SCRIPT = """
import socket, sys
server = socket.create_server(("", int(sys.argv[1])))
while True:
    with server.accept()[0] as connection:
        connection.recv(1)
        connection.sendall(" ".join(name for _, name in socket.if_nameindex()).encode())
"""


def test_a_confined_server_listens_only_on_loopback_and_exits_with_its_parent():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tenantry", "confine", f"localhost:{port}", "--"]
    if "cannot create a network namespace" in (
        stderr := subprocess.run([*command, "true"], capture_output=True, text=True).stderr
    ):
        pytest.skip(stderr)

    assert subprocess.run([*command, "sh", "-c", "kill $$"]).returncode == 143

    def query_interfaces():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
            connection.shutdown(socket.SHUT_WR)
            return connection.recv(100).decode()

    process = subprocess.Popen([*command, sys.executable, "-c", SERVER_SCRIPT, str(port)])
    try:
        assert "lo" in wait_until(query_interfaces, 20).split()
        (child,) = psutil.Process(process.pid).children()
        # psutil lists only the sockets in this process's network namespace.
        sockets = [*psutil.Process(process.pid).net_connections(), *child.net_connections()]
        listen_addresses = [
            entry.laddr.ip for entry in sockets if entry.laddr.port == port and entry.status == "LISTEN"
        ]
        assert listen_addresses == ["127.0.0.1"]
    finally:
        process.kill()
        process.wait()
    wait_until(lambda: has_exited(child))
