import pytest

from tests.support.apiserver import FakeApiServer


@pytest.fixture(autouse=True)
def _no_other_server(monkeypatch):
    for name in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBECONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def server(tmp_path):
    with FakeApiServer(tmp_path) as server:
        yield server
