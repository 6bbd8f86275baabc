"""Forks Pulumi's Python processes from interpreters that have already done their imports.

Imports are two thirds of the CPU time of a small Pulumi command. A forked process gets its client's
arguments, environment, working directory, standard streams and signals, and runs Pulumi's own entry point.
The servers only import, so no state passes from one process to the next.

Usage: python -P fork_server.py SERVER_DIRECTORY. The servers exit when their standard input is closed.
"""

import ast
import atexit
import gc
import importlib
import io
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
ROLES = ("policy", "provider", "program")
PACKAGES = ("components", "providers", "tenantry")
PROVIDER_PACKAGES = ("providers", "tenantry.helm", "tenantry.kube", "tenantry.rollout")


def list_preloaded_modules(role):
    """Return the modules that the server for `role` imports, in addition to those of the earlier ROLES."""
    if role == "policy":
        return ["argparse", "grpc._server", "pulumi", "pulumi_policy"]
    if role == "provider":
        module_names = ["aiohttp.web", "kubernetes.config", "pulumi.dynamic"]
        for package in PROVIDER_PACKAGES:
            modules = pkgutil.walk_packages([str(ROOT / package.replace(".", "/"))], f"{package}.")
            module_names += [module.name for module in modules]
        return module_names
    statements = ast.parse((ROOT / "__main__.py").read_text()).body
    return [statement.module for statement in statements if isinstance(statement, ast.ImportFrom)]


def get_interpreter_variables(environment):
    """Return the variables that take effect only at the start of an interpreter."""
    return {name: value for name, value in environment.items() if name.startswith(("PYTHON", "SSL_"))}


class Server:
    def __init__(self, listener):
        self.listener = listener
        modules = [module for name, module in sys.modules.items() if name.partition(".")[0] in PACKAGES]
        paths = filter(None, (getattr(module, "__file__", None) for module in modules))
        self.mtime_by_path = {Path(path): Path(path).stat().st_mtime_ns for path in paths}

    def accept_requests(self):
        """Return only in a forked process, with the command that it must run."""
        gc.freeze()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while sys.stdin not in select.select([self.listener, sys.stdin], [], [])[0]:
            connection, _ = self.listener.accept()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                self.listener.close()
                return self.handle_request(connection)
            connection.close()
        os._exit(0)

    def handle_request(self, connection):
        _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
        with connection.makefile("rb") as stream:
            client_pid, command, working_directory, environment = marshal.load(stream)
        if not self.is_equivalent(Path(working_directory), environment):
            connection.send(marshal.dumps(None))
            os._exit(0)
        if worker_pid := os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
            supervise_worker(worker_pid, connection)
        connection.close()
        for target, descriptor in enumerate(descriptors):
            os.dup2(descriptor, target)
            os.close(descriptor)
        os.chdir(working_directory)
        os.environ.clear()
        os.environ.update(environment)
        set_parent_pid(client_pid)
        return command

    def is_equivalent(self, working_directory, environment):
        """Return whether a new interpreter would import the code that this one has imported."""
        if get_interpreter_variables(environment) != get_interpreter_variables(os.environ):
            return False
        for package in PACKAGES:
            directory = working_directory / package
            if directory.exists() and not directory.samefile(ROOT / package):
                return False
        try:
            return all(path.stat().st_mtime_ns == mtime for path, mtime in self.mtime_by_path.items())
        except FileNotFoundError:
            return False


def supervise_worker(worker_pid, connection):
    """Forward the client's signals to the worker, and the worker's exit code to the client. Never returns."""

    def forward_signals():
        with suppress(OSError):
            while signal_number := connection.recv(1):
                os.kill(worker_pid, signal_number[0])
        with suppress(ProcessLookupError):
            os.kill(worker_pid, signal.SIGKILL)  # the client was killed

    threading.Thread(target=forward_signals, daemon=True).start()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(worker_pid, 0)[1])
    with suppress(OSError):
        connection.send(marshal.dumps(exit_code if exit_code >= 0 else 128 - exit_code))
    os._exit(0)


def set_parent_pid(client_pid):
    """Make psutil report `client_pid` as the parent: the program looks for `pulumi` among its ancestors."""
    get_real_parent_pid, own_pid = psutil.Process.ppid, os.getpid()

    def get_parent_pid(process):
        return client_pid if process.pid == own_pid else get_real_parent_pid(process)

    psutil.Process.ppid = get_parent_pid


def run_command(command):
    """Run `python SCRIPT ...` or `python -u -m MODULE ...` as the interpreter would."""
    sys.orig_argv = command
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if command[1:3] == ["-u", "-m"]:
        sys.stdout, sys.stderr = open_unbuffered(1), open_unbuffered(2)
        sys.argv = command[3:]
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(command[3], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command[1:]
        sys.path.insert(0, str(Path(command[1]).resolve().parent))
        runpy.run_path(command[1], run_name="__main__")


def open_unbuffered(descriptor):
    return io.TextIOWrapper(io.FileIO(descriptor, "w", closefd=False), "utf-8", write_through=True)


def start_servers(directory):
    """Return only in a forked process, with the command that it must run."""
    listeners = {}
    for role in ROLES:
        listeners[role] = socket.create_server(str(directory / f"{role}.sock"), family=socket.AF_UNIX)
    os.write(1, b"listening\n")
    gc.disable()
    for role in ROLES:
        for module_name in list_preloaded_modules(role):
            importlib.import_module(module_name)
        with listeners.pop(role) as listener:
            if os.fork() == 0:
                for other_listener in listeners.values():
                    other_listener.close()
                gc.enable()
                return Server(listener).accept_requests()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


if __name__ == "__main__":
    try:
        run_command(start_servers(Path(sys.argv[1])))
    except SystemExit as exit_request:
        if not isinstance(exit_request.code, int):
            raise
        # A normal exit, as `multiprocessing` does it: freeing every module would copy all shared memory.
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_request.code)
