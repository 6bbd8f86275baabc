"""Benchmark the CPU time of hashing the program's code, with and without many unrelated files."""

import statistics
import sys
import tempfile
import time
from contextlib import chdir
from importlib import import_module
from pathlib import Path

from tenantry.code.running import open_running_program, snapshot_program

ROOT = Path(__file__).resolve().parent.parent
RUN_COUNT, DIRECTORY_COUNT, FILES_PER_DIRECTORY = 15, 200, 250


def measure_milliseconds() -> float:
    """Return the CPU time of one update's code hashing: three snapshots and the policy pack."""
    start = time.process_time()
    program = open_running_program()
    for _ in range(3):
        snapshot_program(program)
    program.hash_policy_pack(Path("policies"))
    return 1000 * (time.process_time() - start)


def create_unrelated_files(project: Path) -> None:
    """Create empty Python and YAML files in `project` that the program does not import."""
    for directory_index in range(DIRECTORY_COUNT):
        (directory := project / f"directory_{directory_index}").mkdir()
        for file_index in range(FILES_PER_DIRECTORY):
            (directory / f"file_{file_index}.{'py' if file_index % 2 else 'yaml'}").touch()


def main() -> None:
    for name in ("pulumi", "pydantic", "aiohttp", "kubernetes.config"):  # as in the program's sys.modules
        import_module(name)
    del sys.modules["benchmarks"]
    sys.argv[0] = "."
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name in ("__main__.py", "components", "providers", "policies"):
            Path(name).symlink_to(ROOT / name)
        for file_count in (0, DIRECTORY_COUNT * FILES_PER_DIRECTORY):
            if file_count:
                create_unrelated_files(Path())
            median = statistics.median(measure_milliseconds() for _ in range(RUN_COUNT))
            print(f"{file_count:,} unrelated files: {median:.0f} ms")


if __name__ == "__main__":
    main()
