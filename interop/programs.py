"""Builds the Go modules pinned in go/, and installs the other binaries, into the user's cache directory."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from tenantry import toolchain
from tenantry.errors import TenantryError
from tenantry.filesystem import get_cache_directory, lock_directory

INTEROP_DIRECTORY = Path(__file__).parent
PULUMI_VERSION = "v3.277.0"
PLUGIN_BINARY = "pulumi-resource-kubernetes"
GO_BUILD_ARGUMENTS = {
    "external-secrets": ["github.com/external-secrets/external-secrets"],
    PLUGIN_BINARY: ["."],
    "pulumi": [
        f"-ldflags=-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version={PULUMI_VERSION}",
        "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi",
    ],
}
OLD_KUBERNETES = toolchain.Package(
    "kubernetes-server-1.29.4-hca7a7c1_0.conda",
    "5faca8d0481bde579f00d1fda0b4a97e0b33f36526a9ea1188a75a0fbfe381d3",
    72923860,
    ("kube-apiserver", "kube-controller-manager"),
)
SOPS_PACKAGES = (
    toolchain.Package(
        "go-sops-3.13.1-hfc2019e_1.conda",
        "598feb84ead805c0e51c23eda80f109448a697752a54e98972ed2d0200d3e2a9",
        29815936,
        ("sops",),
    ),
    toolchain.Package(
        "age-1.3.1-hfc2019e_1.conda",
        "08a4c0253f8a5059fb501092eaf370378d881a885134876d7324774fa5cfbbec",
        5823491,
        ("age-keygen",),
    ),
)


class MissingProgramError(TenantryError):
    """A binary cannot be found, built or installed on this machine."""


def _get_install_directory(name: str, *lock_files: Path) -> Path:
    """Return the cache directory for `name`, keyed by the contents of `lock_files`."""
    digest = sha256(b"".join(lock_file.read_bytes() for lock_file in sorted(lock_files))).hexdigest()[:12]
    return get_cache_directory() / "interop" / f"{name}-{digest}"


def build_go_program(name: str) -> Path:
    """Return the path of the binary `name`, building it if needed. Raise MissingProgramError on failure.

    A binary on PATH takes precedence, unless it is in Tenantry's cache directory.
    """
    if (path_match := shutil.which(name)) and not Path(path_match).is_relative_to(get_cache_directory()):
        return Path(path_match)
    module_directory = INTEROP_DIRECTORY / "go" / name
    binary = _get_install_directory(name, *module_directory.iterdir()) / name
    with lock_directory(binary.parent):
        if not binary.exists():
            if not shutil.which("go"):
                raise MissingProgramError(f"{name} is not on PATH. Install it, or install Go to build it.")
            print(f"Building {name}. This takes several minutes.", file=sys.stderr)
            _run_build_command(
                name,
                ["go", "build", "-trimpath", "-o", str(binary), *GO_BUILD_ARGUMENTS[name]],
                module_directory,
            )
    return binary


def install_current_pulumi() -> Path:
    """Build the Pulumi CLI at `PULUMI_VERSION`, and return its directory.

    The Python language host is not released as a Go module, so the toolchain's is copied there.
    """
    binary, toolchain_directory = build_go_program("pulumi"), toolchain.install_toolchain()
    if toolchain_directory and binary.is_relative_to(get_cache_directory()):
        for file in toolchain_directory.glob("pulumi-*"):
            if not (binary.parent / file.name).exists():
                shutil.copy(file, binary.parent)
    return binary.parent


def install_old_kubernetes() -> Path:
    """Install the `OLD_KUBERNETES` binaries, and return their directory."""
    return _install_packages([OLD_KUBERNETES])


def install_sops() -> Path:
    """Install the `SOPS_PACKAGES`, and return their directory."""
    return _install_packages(SOPS_PACKAGES)


def _install_packages(packages: Sequence[toolchain.Package]) -> Path:
    if not (directory := toolchain.install_toolchain(packages)):
        raise MissingProgramError("The pinned conda-forge packages require Linux x86-64.")
    return directory


def get_plugin_environment() -> dict[str, str]:
    """Return the variables with which Pulumi finds pulumi-kubernetes, which is installed outside .venv."""
    sdk_directory = (
        _get_install_directory("pulumi-kubernetes", requirements := INTEROP_DIRECTORY / "requirements.txt")
        / "sdk"
    )
    with lock_directory(sdk_directory.parent):
        if not sdk_directory.exists():
            pip_arguments = [
                "install",
                "--require-hashes",
                "--no-deps",
                "--target",
                str(sdk_directory),
                "-r",
                str(requirements),
            ]
            _run_build_command(
                "pulumi-kubernetes' SDK", [sys.executable, "-m", "pip", *pip_arguments], INTEROP_DIRECTORY
            )
    return {"PYTHONPATH": str(sdk_directory), "PATH": str(build_go_program(PLUGIN_BINARY).parent)}


def _run_build_command(name: str, command: list[str], cwd: Path) -> None:
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | {"CGO_ENABLED": "0"}, capture_output=True, text=True
    )
    if result.returncode:
        raise MissingProgramError(f"{name} could not be built: {result.stderr.strip()[-1000:]}")
