"""Daemons that outlive the command that starts them, each tracked by a PID file."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tenantry.filesystem import write_private

# A daemon's environment has the path of its PID file, so a process that reuses the PID never matches.
PID_FILE_VARIABLE = "TENANTRY_PID_FILE"
# The servers compete for a few CPU cores. This setting uses 20% more memory and 10% less CPU time.
GO_ENVIRONMENT = {"GOGC": "300"}


@dataclass(frozen=True)
class Daemon:
    directory: Path
    name: str

    @property
    def log_file(self) -> Path:
        return self.directory / f"{self.name}.log"

    @property
    def pid_file(self) -> Path:
        return self.directory / f"{self.name}.pid"

    @property
    def marker_variable(self) -> str:
        return f"{PID_FILE_VARIABLE}={self.pid_file}"

    def find_process(self) -> psutil.Process | None:
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            process = psutil.Process(int(self.pid_file.read_text()))
            if process.environ().get(PID_FILE_VARIABLE) == str(self.pid_file):
                return process
        return None

    def start(self, command: Sequence[str], cwd: Path) -> None:
        """Start `command` in `cwd`, unless the daemon is running.

        It inherits only PATH from the environment.
        """
        if self.find_process():
            return
        write_private(self.log_file, "")
        with self.log_file.open("ab") as log:
            child = subprocess.Popen(
                command,
                cwd=cwd,
                env={
                    "PATH": os.environ.get("PATH", ""),
                    "HOME": str(cwd),
                    PID_FILE_VARIABLE: str(self.pid_file),
                    **GO_ENVIRONMENT,
                },
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o077,
            )
        write_private(self.pid_file, str(child.pid))

    def read_log_tail(self) -> str:
        return "\n".join(self.log_file.read_text(errors="replace").splitlines()[-5:])


def stop_daemons(daemons: Iterable[Daemon], grace_seconds: float = 0) -> None:
    """Send SIGTERM to `daemons`, then SIGKILL after `grace_seconds`, and delete their PID files."""
    process_by_daemon = {daemon: process for daemon in daemons if (process := daemon.find_process())}
    for send_signal, timeout_seconds in (
        (psutil.Process.terminate, grace_seconds),
        (psutil.Process.kill, 10),
    ):
        for process in process_by_daemon.values():
            with suppress(psutil.NoSuchProcess):
                send_signal(process)
        for process in process_by_daemon.values():
            _wait_for_exit(process, timeout_seconds)
    for daemon in process_by_daemon:
        daemon.pid_file.unlink()


def _wait_for_exit(process: psutil.Process, timeout_seconds: float) -> None:
    # In a container whose PID 1 does not reap children, an exited process remains a zombie.
    for _ in range(int(timeout_seconds / 0.02)):
        with suppress(psutil.TimeoutExpired):
            process.wait(0.02)
        try:
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                return
        except psutil.NoSuchProcess:
            return
