import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from tenantry.sandbox.migration import PUBLIC_PASSPHRASE
from tenantry.sandbox.sandbox import Sandbox
from tests.support.drivers import GO_ENVIRONMENT, NO_SYSTEM_CERTIFICATES, ROOT
from tests.support.objects import has_exited

TENANTRY_BINARY = Path(sys.executable).with_name("tenantry")


@pytest.fixture
def shell(tmp_path):
    """A function that runs a script with a separate sandbox and a HOME with unparsable user credentials."""
    home, root = tmp_path / "home", tmp_path / "it's a sandbox"
    for user_file in (".kube/config", ".pulumi/credentials.json"):
        (home / user_file).parent.mkdir(parents=True)
        (home / user_file).write_text("unreadable: [")
    cache_directory = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    env = {
        "PATH": f"{TENANTRY_BINARY.parent}:/usr/bin:/bin",
        "HOME": str(home),
        "XDG_CACHE_HOME": cache_directory,
    }
    env |= GO_ENVIRONMENT | NO_SYSTEM_CERTIFICATES
    env |= {key: value for key, value in os.environ.items() if key == "TENANTRY_PROGRAMS"}

    def run(script, fails=False, cwd=tmp_path):
        command = ["sh", "-ec", script]
        result = subprocess.run(
            command, env=env | {"TENANTRY_SANDBOX": str(root)}, cwd=cwd, capture_output=True, text=True
        )
        assert bool(result.returncode) == fails, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result.stdout + result.stderr

    run.home, run.root = home, root
    yield run
    Sandbox(root).stop()


def test_the_sandbox_lifecycle_is_isolated_from_another_sandbox(shell, hub):
    kubectl = 'eval "$(tenantry sandbox env)"; kubectl --context one'
    assert "There is no sandbox" in shell("tenantry sandbox status", fails=True)
    assert shell("tenantry sandbox up one").startswith("one  running")
    shell(f"{kubectl} create configmap kept")
    assert not hub.get("configmap", "kept")

    (control_plane,) = Sandbox(shell.root).list_clusters()
    key_server = Sandbox(shell.root).key_server
    processes = [
        daemon.find_process()
        for daemon in (Sandbox(shell.root).etcd, key_server.daemon, *control_plane.daemons)
    ]
    sockets = [connection for process in processes for connection in process.net_connections()]
    assert [(socket.laddr.ip, socket.laddr.port) for socket in sockets if socket.status == "LISTEN"] == [
        ("127.0.0.1", key_server.port),
        ("127.0.0.1", control_plane.port),
    ]
    assert {socket.raddr.ip for socket in sockets if socket.raddr} == {"127.0.0.1"}
    assert [
        path
        for path in (
            shell.root,
            *control_plane.directory.iterdir(),
            *key_server.directory.iterdir(),
            shell.root / "kubeconfig",
            shell.root / "passphrase",
        )
        if path.stat().st_mode & 0o077
    ] == []
    assert "Forbidden" in shell(f"{kubectl} get secrets --as nobody", fails=True)

    assert "It has: one" in shell("tenantry sandbox pause two", fails=True)
    shell("tenantry sandbox pause one")
    assert "paused" in shell("tenantry sandbox status", fails=True)
    shell(f"{kubectl} get configmap kept", fails=True)
    shell(f"tenantry sandbox resume one; {kubectl} get configmap kept")
    shell("tenantry sandbox down")
    assert all(map(has_exited, processes))
    assert "stopped" in shell("tenantry sandbox status", fails=True)
    shell(f"tenantry sandbox up one; {kubectl} get configmap kept")
    shell("tenantry sandbox down --delete")
    assert not shell.root.exists()


def test_the_passphrase_is_private_and_survives_deletion(shell):
    passphrase = shell("tenantry sandbox passphrase")
    assert shell("TENANTRY_SANDBOX=other tenantry sandbox passphrase") != passphrase
    assert passphrase.strip() not in shell("tenantry sandbox down --delete")
    assert not shell.root.exists()
    assert shell("tenantry sandbox passphrase") == passphrase

    command = "TENANTRY_SANDBOX={} TENANTRY_SANDBOX_PASSPHRASE={} tenantry sandbox passphrase"
    assert shell(command.format("shared", passphrase.strip())) == passphrase
    assert "differs" in shell(command.format("other", passphrase.strip()), fails=True)
    assert "fewer than 32" in shell(command.format("weak", PUBLIC_PASSPHRASE), fails=True)


def test_a_directory_with_unrelated_files_is_neither_used_nor_deleted(shell):
    shell.root.mkdir()
    (shell.root / "thesis.txt").write_text("")
    assert "contains other files" in shell("tenantry sandbox up", fails=True)
    shell("tenantry sandbox down --delete")
    assert (shell.root / "thesis.txt").exists()
    assert "is not a cluster name" in shell("tenantry sandbox up ../x", fails=True)


def test_make_up_deploys_dev_without_modifying_user_files(shell, tmp_path, sandbox):
    checkout = tmp_path / "clone"
    shutil.copytree(ROOT / "stacks", checkout / "stacks")
    for name in ("Makefile", "Pulumi.yaml", "__main__.py", "components", "providers", "policies", ".venv"):
        (checkout / name).symlink_to(ROOT / name)

    # Skip the install target: these tests already run in that virtualenv.
    assert "Try next" in shell("make --assume-old=.venv/installed up", cwd=checkout)

    drift_output = shell(
        'eval "$(tenantry sandbox env)"; pulumi preview --expect-no-changes;'
        "kubectl --context hub -n platform scale deployment portal --replicas 5; pulumi preview",
        cwd=checkout,
    )
    assert "spec.replicas: 5 => 2" in drift_output
    assert (checkout / "stacks/Pulumi.dev.yaml").read_text() == (ROOT / "stacks/Pulumi.dev.yaml").read_text()
    assert [file.read_text() for file in shell.home.rglob("*") if file.is_file()] == ["unreadable: ["] * 2

    def run_in_sandbox_shell(script, **options):
        return shell(f'eval "$(tenantry sandbox env)"; {script}', cwd=checkout, **options)

    set_secret, get_secret = "pulumi config set --secret other:token hunter2", "pulumi config get other:token"
    assert run_in_sandbox_shell(f"{set_secret}; {get_secret}") == "hunter2\n"
    assert "not this sandbox's" in run_in_sandbox_shell(f"VAULT_SERVER_TOKEN=x {get_secret}", fails=True)
    other_server = " ".join(f"{name}={value}" for name, value in sandbox.key_server.get_environment().items())
    assert "authentication failed" in run_in_sandbox_shell(f"{other_server} {get_secret}", fails=True)

    assert "incorrect passphrase" in run_in_sandbox_shell(
        f"pulumi stack init prod; {set_secret}; PULUMI_CONFIG_PASSPHRASE={PUBLIC_PASSPHRASE} {get_secret}",
        fails=True,
    )
    team_backend_output = run_in_sandbox_shell(
        "echo team-passphrase | pulumi stack change-secrets-provider passphrase; mkdir backend;"
        "pulumi stack rm prod --yes --force --preserve-config;"
        'export PULUMI_BACKEND_URL="file://$PWD/backend" PULUMI_CONFIG_PASSPHRASE=team-passphrase;'
        f"pulumi stack init prod; {get_secret}"
    )
    assert "hunter2" in team_backend_output


def test_a_new_project_from_a_wheel_deploys_dev(shell, tmp_path):
    """The new virtualenv uses the current environment's libraries, but not its editable install."""
    shell(f"(cd {ROOT}; hatchling build -t wheel -d {tmp_path}); python -m venv --without-pip venv")
    (site_packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shell("venv/bin/python -m pip install --no-index --no-deps --ignore-installed tenantry-*.whl")
    assert (site_packages / "components/fleet.py").is_file()

    init_command = 'export PATH="$PWD/venv/bin:$PATH"; tenantry init "my platform"'
    output = shell(
        f'{init_command}; tenantry sandbox up; eval "$(tenantry sandbox env)"; cd "my platform";'
        "pulumi up --stack dev --yes --skip-preview --policy-pack policies; tenantry status --stack dev"
    )
    assert "batch 3 of 3 is healthy" in output
    assert "advisory" not in output
    assert (tmp_path / "my platform/.github/workflows/platform.yml").is_file()
    assert (tmp_path / "my platform/requirements.txt").read_text().startswith("tenantry @ file:")
    assert "Nothing was written" in shell(init_command, fails=True)

    # A second project in a directory of the same name, created after `sandbox up`, has its own empty stack.
    sandbox_shell = 'export PATH="$PWD/venv/bin:$PATH"; eval "$(tenantry sandbox env)"'
    second_output = shell(
        f'{sandbox_shell}; tenantry init "b/my platform"; cd b/my*; pulumi stack --stack dev'
    )
    assert "No resources currently in this stack" in second_output

    # The documented way to rename a project keeps its objects.
    name = yaml.safe_load((tmp_path / "my platform/Pulumi.yaml").read_text())["name"]
    rename_output = shell(
        f'{sandbox_shell}; cd "my platform"; pulumi stack rename organization/renamed/dev --stack dev;'
        f"sed -i s/{name}/renamed/ Pulumi.yaml; pulumi preview --stack dev --expect-no-changes"
    )
    assert "renamed-dev" in rename_output
