"""The `python` of a test project: asks a fork server to run the command, or else runs the real interpreter.

Usage: python -IS fork_client.py SERVER_DIRECTORY REAL_INTERPRETER ARGUMENT...

It starts three times for each Pulumi command, so it imports only built-in modules.
"""

import _signal
import _socket
import marshal
import os
import sys

STANDARD_DESCRIPTORS = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in range(3))


def get_role(arguments):
    """Return the name of the server that can run `arguments`, or None."""
    if arguments[:3] == ["-u", "-m", "pulumi.dynamic"]:
        return "provider"
    if arguments[:3] == ["-u", "-m", "pulumi.policy"]:
        return "policy"
    if arguments and arguments[0].endswith("pulumi-language-python-exec"):
        return "program"
    return None


def run_in_server(socket_path, command):
    """Return the exit code of `command`, or None if the server rejects it."""
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(socket_path)
    connection.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, STANDARD_DESCRIPTORS)])
    connection.sendall(marshal.dumps((os.getpid(), command, os.getcwd(), dict(os.environ))))  # noqa: PTH109
    for signal_number in (_signal.SIGINT, _signal.SIGTERM):
        _signal.signal(signal_number, lambda number, _frame: connection.send(bytes([number])))
    return marshal.loads(connection.recv(64))


def main():
    server_directory, *command = sys.argv[1:]
    if role := get_role(command[1:]):
        exit_code = run_in_server(f"{server_directory}/{role}.sock", command)
        if exit_code is not None:
            os._exit(exit_code)
    os.execv(command[0], command)


main()
