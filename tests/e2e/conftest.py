import pytest

from tests.support.drivers import Project
from tests.support.forking_virtualenv import serve_virtualenv


@pytest.fixture(scope="session")
def env(env, pytestconfig):
    if pytestconfig.getoption("no_fork_server"):
        yield env
    else:
        with serve_virtualenv(env) as forking_env:
            yield forking_env


@pytest.fixture
def project(env, tmp_path):
    return Project(tmp_path / "project", env)


@pytest.fixture
def proxy(hub_proxy, project):
    """The recording proxy, with `project` configured to reach the hub through it."""
    hub_proxy.attach_project(project)
    return hub_proxy
