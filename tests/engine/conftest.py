import pytest

from tests.support.engine import Engine


@pytest.fixture
def engine(env, name):
    """The engine, connected directly to the hub."""
    return Engine(env["KUBECONFIG"], "hub", name)


@pytest.fixture
def proxy(hub_proxy, engine):
    """The recording proxy, with `engine` configured to reach the hub through it."""
    engine.set_connection(hub_proxy.render_kubeconfig(), "proxied")
    return hub_proxy


@pytest.fixture
def helm_env(env, tmp_path, file_server, monkeypatch):
    """`env`, with Helm repositories of its own. This process uses those too, and the sandbox's kubeconfig."""
    variables = {f"HELM_{key}_HOME": str(tmp_path / "helm" / key) for key in ("CONFIG", "CACHE")}
    for key, value in (variables | {"KUBECONFIG": env["KUBECONFIG"]}).items():
        monkeypatch.setenv(key, value)
    return env | variables
