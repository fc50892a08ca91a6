from tests.kube.conftest import _no_other_server, server

__all__ = ["_no_other_server", "server"]
