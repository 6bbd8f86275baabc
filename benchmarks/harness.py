"""Creates a sandbox and a temporary Pulumi project, and times commands in them end to end."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from tenantry.filesystem import get_cache_directory
from tenantry.sandbox.sandbox import Sandbox

ROOT = Path(__file__).resolve().parent.parent
IDLE_SAMPLE_SECONDS = 0.5
PULUMI_UP = "pulumi up --yes --skip-preview"
PULUMI_DESTROY = "pulumi destroy --yes --skip-preview"
PULUMI_PREVIEW = "pulumi preview"
KUBECTL_APPLY = "kubectl apply --server-side --force-conflicts -f kubectl.yaml"
KUBECTL_DIFF = "kubectl diff --server-side --force-conflicts -f kubectl.yaml"


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_python_bytes: int  # the highest peak RSS of any one Python process
    output_line_count: int


def _measure_command(command: str, project: Path, env: dict[str, str]) -> Timing:
    with tempfile.TemporaryFile("w+") as output:
        start, peak_bytes = time.perf_counter(), 0
        child = subprocess.Popen(command.split(), cwd=project, env=env, stdout=output, stderr=output)
        process = psutil.Process(child.pid)
        # Popen.wait with a timeout polls, so it would return late.
        wait_thread = threading.Thread(target=child.wait)
        wait_thread.start()
        while wait_thread.is_alive():
            with suppress(psutil.Error, OSError):
                python_processes = [
                    descendant
                    for descendant in process.children(recursive=True)
                    if descendant.name().startswith("python")
                ]
                peak_bytes = max([peak_bytes, *map(read_peak_memory, python_processes)])
            wait_thread.join(0.2)
        seconds = time.perf_counter() - start
        output.seek(0)
        # `kubectl diff` exits with 1 if it finds a difference.
        if child.returncode > command.startswith(KUBECTL_DIFF) or child.returncode < 0:
            sys.exit(f"{command} failed:\n{output.read()[-3000:]}")
        return Timing(seconds, peak_bytes, len(output.readlines()))


def read_peak_memory(process: psutil.Process) -> int:
    """Return the peak resident set size of `process` in bytes, or 0 if it has none."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), 0)


@dataclass(frozen=True)
class Harness:
    sandbox: Sandbox
    project: Path

    def configure_stack(self, **sections: object) -> None:
        """Replace the config of the `bench` stack with the sandbox's clusters and `sections`."""
        clusters = {
            control_plane.name: {"context": control_plane.name}
            for control_plane in self.sandbox.list_clusters()
        }
        config = {f"tenantry:{name}": value for name, value in {"clusters": clusters, **sections}.items()}
        stack_file = self.project / "stacks/Pulumi.bench.yaml"
        stack_file.write_text(yaml.safe_dump(yaml.safe_load(stack_file.read_text()) | {"config": config}))

    def write_manifest(self, name: str, objects: Sequence[object]) -> str:
        """Write `objects` as YAML to the project's file `name`, and return `name`."""
        (self.project / name).write_text(yaml.dump_all(objects, Dumper=yaml.CSafeDumper))
        return name

    def add_peer(self, program: str) -> None:
        """Create a second Pulumi project in the directory `peer`, with `program` as its `__main__.py`."""
        (peer_directory := self.project / "peer").mkdir()
        for name in (".venv", "benchmarks"):
            (peer_directory / name).symlink_to(ROOT / name)
        (peer_directory / "Pulumi.yaml").write_text(
            "name: peer\nruntime: {name: python, options: {virtualenv: .venv}}\n"
        )
        (peer_directory / "__main__.py").write_text(program)
        self.run_command("pulumi stack init bench", "peer")

    def run_command(self, command: str, subdirectory: str = "", **env: str) -> Timing:
        """Run `command` in the project's `subdirectory` with the extra variables `env`. Return its timing.

        Exit if the command fails.
        """
        return _measure_command(command, self.project / subdirectory, self._build_environment() | env)

    def read_output(self, *arguments: str | Path) -> str:
        """Run the command `arguments` in the project, and return its stdout. Exit if it fails."""
        env = self._build_environment()
        result = subprocess.run(arguments, cwd=self.project, env=env, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{' '.join(map(str, arguments))} failed:\n{result.stderr[-3000:]}")
        return result.stdout

    def _build_environment(self) -> dict[str, str]:
        cache = {"XDG_CACHE_HOME": str(self.project / "cache")}  # so that rounds do not share a cache
        return os.environ | self.sandbox.get_environment() | cache

    def time_command(self, command: str, subdirectory: str = "", **env: str) -> Timing:
        """Call `run_command` with `command`, `subdirectory` and `env` once the API servers are idle.

        This excludes the controller activity that the previous command caused from the returned timing.
        """
        api_servers = [
            server
            for control_plane in self.sandbox.list_clusters()
            if (server := control_plane.daemons[0].find_process())
        ]
        for _ in range(600):
            initial_cpu_seconds = [sum(server.cpu_times()[:2]) for server in api_servers]
            time.sleep(IDLE_SAMPLE_SECONDS)
            if all(
                sum(server.cpu_times()[:2]) - initial < IDLE_SAMPLE_SECONDS / 10
                for server, initial in zip(api_servers, initial_cpu_seconds, strict=True)
            ):
                break
        timing = self.run_command(command, subdirectory, **env)
        print(f"{command}: {timing.seconds:.1f} s", file=sys.stderr)
        return timing


@contextmanager
def create_harness(clusters: Sequence[str] = ("hub",)) -> Iterator[Harness]:
    """Yield a harness with a new sandbox of `clusters` and an empty stack. Stop the sandbox on exit."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        harness = Harness(Sandbox(Path(temporary_directory, "sandbox")), Path(temporary_directory, "project"))
        (harness.project / "stacks").mkdir(parents=True)
        for name in (
            "Pulumi.yaml",
            "__main__.py",
            "components",
            "providers",
            "policies",
            "benchmarks",
            ".venv",
        ):
            (harness.project / name).symlink_to(ROOT / name)
        try:
            harness.sandbox.start(clusters)
            (cache_directory := harness.project / "cache/tenantry").mkdir(parents=True)
            (cache_directory / "toolchain").symlink_to(get_cache_directory() / "toolchain")
            harness.run_command("pulumi stack init bench")
            yield harness
        finally:
            harness.sandbox.stop()
