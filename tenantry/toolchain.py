"""Installs the sandbox's binaries, Helm and Kustomize, pinned by SHA-256, into the user's cache directory."""

import asyncio
import hashlib
import os
import platform
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from tenantry.download_errors import describe_download_error
from tenantry.errors import TenantryError
from tenantry.filesystem import get_cache_directory, lock_directory
from tenantry.urls import redact_url

if TYPE_CHECKING:
    from rich.progress import Progress


@dataclass(frozen=True)
class Package:
    """A conda-forge package for Linux x86-64. Its binaries are static, so no dependency is downloaded."""

    file: str
    sha256: str
    size: int
    binaries: tuple[str, ...]


PACKAGES = (
    Package(
        "pulumi-core-3.125.0-ha8f183a_0.conda",
        "37482b5b8b6b31e5f822fde7d46cad144c4f26160a06777fc77d4441c2cd433c",
        38073606,
        ("pulumi",),
    ),
    Package(
        "pulumi-sdk-python-3.125.0-ha8f183a_0.conda",
        "7eb2ddff2c79a037aaa7d361311f50c5bb29c3e8bd1b2931f3aa8cf0fe72b552",
        23347458,
        (
            "pulumi-language-python",
            "pulumi-language-python-exec",
            "pulumi-resource-pulumi-python",
            "pulumi-analyzer-policy-python",
        ),
    ),
    Package(
        "kubernetes-server-1.34.3-h6950dcc_0.conda",
        "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        62080794,
        ("kube-apiserver", "kube-controller-manager"),
    ),
    Package(
        "kubernetes-client-1.34.3-h6950dcc_0.conda",
        "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        26335888,
        ("kubectl",),
    ),
    Package(
        "etcd-3.4.16-ha8f183a_0.tar.bz2",
        "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        23939076,
        ("etcd",),
    ),
    Package(
        "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        14583884,
        ("helm",),
    ),
    Package(
        "kustomize-5.8.1-ha8f183a_0.conda",
        "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
        8858163,
        ("kustomize",),
    ),
)
REQUIRED_BINARIES = ("pulumi", "etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm")


def install_toolchain(packages: Sequence[Package] = PACKAGES, binary_name: str = "") -> Path | None:
    """Install the missing `packages`, or only the one with `binary_name`, and return their directory.

    On a platform without pinned builds, return None, or raise TenantryError if a binary is not on PATH.
    """
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        if missing_binaries := [
            name for name in ([binary_name] if binary_name else REQUIRED_BINARIES) if not shutil.which(name)
        ]:
            raise TenantryError(
                f"There is no pinned toolchain for {platform.system()} {platform.machine()}, and these "
                f"binaries are not on PATH: {', '.join(missing_binaries)}. "
                "Install them, then rerun the command."
            )
        return None
    pins_digest = hashlib.sha256("".join(package.sha256 for package in packages).encode()).hexdigest()[:12]
    install_directory = get_cache_directory() / "toolchain" / pins_digest
    with lock_directory(install_directory):
        required_packages = (
            package for package in packages if not binary_name or binary_name in package.binaries
        )
        if missing_packages := [
            package
            for package in required_packages
            if not all((install_directory / name).exists() for name in package.binaries)
        ]:
            asyncio.run(_install_packages(missing_packages, install_directory))
    return install_directory


def get_override_directory() -> Path | None:
    """Return the TENANTRY_PROGRAMS directory, whose binaries override the pinned ones, or None."""
    return Path(directory).absolute() if (directory := os.environ.get("TENANTRY_PROGRAMS")) else None


def find_binary(name: str) -> str:
    """Return the path of the binary `name`, installing it if needed."""
    if (override_directory := get_override_directory()) and (override_directory / name).exists():
        return str(override_directory / name)
    install_directory = install_toolchain(binary_name=name)
    return str(install_directory / name) if install_directory else shutil.which(name) or name


async def _install_packages(packages: Sequence[Package], install_directory: Path) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress

    console = Console(stderr=True)
    console.print(f"Installing the toolchain into {install_directory}", markup=False, highlight=False)
    with (
        Progress("{task.description}", BarColumn(), DownloadColumn(), console=console) as progress,
        tempfile.TemporaryDirectory(dir=install_directory, ignore_cleanup_errors=True) as temporary_directory,
    ):
        await asyncio.gather(
            *(
                _install_package(package, Path(temporary_directory), install_directory, progress)
                for package in packages
            )
        )


async def _install_package(
    package: Package, temporary_directory: Path, install_directory: Path, progress: "Progress"
) -> None:
    from rattler import Channel, Client
    from rattler.package_streaming import download_to_writer, extract

    channel = os.environ.get("TENANTRY_CONDA_CHANNEL") or "conda-forge"
    archive, digest = temporary_directory / package.file, hashlib.sha256()
    task_id = progress.add_task(package.file.rsplit("-", 1)[0], total=package.size)
    with archive.open("wb") as file:

        def write_chunk(chunk: bytes) -> None:
            file.write(chunk)
            digest.update(chunk)
            progress.advance(task_id, len(chunk))

        url = channel
        try:
            url = f"{Channel(channel).base_url.rstrip('/')}/linux-64/{package.file}"
            await download_to_writer(Client(), url, SimpleNamespace(write=write_chunk))
        except Exception as error:  # rattler's errors share no base class
            raise TenantryError(
                f"Could not download {package.file} from {redact_url(url.removesuffix(package.file))}: "
                f"{describe_download_error(str(error))}. Check the network, or set "
                "TENANTRY_CONDA_CHANNEL to the URL of a conda-forge mirror."
            ) from None
    if digest.hexdigest() != package.sha256:
        raise TenantryError(
            f"{package.file} has sha256 {digest.hexdigest()}, not the pinned {package.sha256}, "
            "so it was not installed. Rerun the command, or use another mirror."
        )
    extract_directory = temporary_directory / package.sha256
    await asyncio.to_thread(extract, archive, extract_directory)
    for name in package.binaries:
        (extract_directory / "bin" / name).replace(install_directory / name)
