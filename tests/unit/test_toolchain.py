import hashlib
import platform
import tarfile
from dataclasses import replace

import pytest

from tenantry import toolchain
from tenantry.errors import TenantryError


def patch_platform(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)


def test_a_package_is_installed_once_and_only_with_its_pinned_hash(file_server, monkeypatch, tmp_path):
    directory, url = file_server
    patch_platform(monkeypatch, "Linux", "x86_64")
    monkeypatch.setenv("TENANTRY_CONDA_CHANNEL", url)
    (directory / "linux-64").mkdir()
    (tmp_path / "tool").write_text("the program")
    archive = directory / "linux-64/tool-1-0.tar.bz2"
    with tarfile.open(archive, "w:bz2") as tar:
        tar.add(tmp_path / "tool", "bin/tool")
    package = toolchain.Package(archive.name, hashlib.sha256(archive.read_bytes()).hexdigest(), 1, ("tool",))

    with pytest.raises(TenantryError, match="not the pinned"):
        toolchain.install_toolchain([replace(package, sha256="0" * 64)])
    assert list((tmp_path / "cache").rglob("tool")) == []

    install_directory = toolchain.install_toolchain([package])
    archive.unlink()
    assert (toolchain.install_toolchain([package]) / "tool").read_text() == "the program"
    (install_directory / "tool").unlink()
    with pytest.raises(TenantryError, match=r"Could not download tool-1-0\.tar\.bz2"):
        toolchain.install_toolchain([package])


def test_other_platforms_use_path_and_report_missing_binaries(monkeypatch, tmp_path):
    patch_platform(monkeypatch, "Darwin", "arm64")
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in toolchain.REQUIRED_BINARIES[2:]:
        (tmp_path / name).touch(0o755)
    with pytest.raises(TenantryError, match=r"not on PATH: pulumi, etcd\."):
        toolchain.install_toolchain()
    for name in toolchain.REQUIRED_BINARIES[:2]:
        (tmp_path / name).touch(0o755)
    assert toolchain.find_binary("etcd") == str(tmp_path / "etcd")
