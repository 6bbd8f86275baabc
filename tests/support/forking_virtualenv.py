"""A virtualenv for test projects whose `python` runs Pulumi's processes in fork servers."""

import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

SUPPORT_DIRECTORY = Path(__file__).resolve().parent
VIRTUALENV_VARIABLE = "FORKING_VIRTUALENV"
# Forks of one server share its hash seed. A project alternates between servers, so that output that depends
# on the order of a set still differs from one command to the next. An empty index selects no server.
SERVER_INDEX_VARIABLE = "FORK_SERVER_INDEX"
SERVER_COUNT = 2


@contextmanager
def serve_virtualenv(env):
    """Start the servers in the environment `env`, and yield a copy of it with which `Project` uses them."""
    with ExitStack() as stack:
        # Not under pytest's directory: the path of a socket is limited to about 100 bytes.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fork-server-")))
        for index in range(SERVER_COUNT):
            (server_directory := directory / str(index)).mkdir()
            command = [sys.executable, "-P", SUPPORT_DIRECTORY / "fork_server.py", server_directory]
            server = subprocess.Popen(
                command, cwd=directory, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            stack.enter_context(server)
            assert server.stdout.readline() == b"listening\n"
        write_virtualenv(directory)
        yield env | {VIRTUALENV_VARIABLE: str(directory)}


def write_virtualenv(directory):
    for name in ("pyvenv.cfg", "lib"):
        (directory / name).symlink_to(Path(sys.prefix, name))
    paths = (sys.executable, SUPPORT_DIRECTORY / "fork_client.py", directory)
    python, client, servers = (shlex.quote(str(path)) for path in paths)
    (script := directory / "bin/python").parent.mkdir()
    lines = [
        "#!/bin/sh",
        f"index=${{{SERVER_INDEX_VARIABLE}-0}}",
        f'[ -n "$index" ] || exec {python} "$@"',
        f'exec {python} -IS {client} {servers}/"$index" {python} "$@"',
    ]
    script.write_text("\n".join(lines))
    script.chmod(0o700)
