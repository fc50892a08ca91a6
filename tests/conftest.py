import itertools
import os
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner

pytest.register_assert_rewrite("tests.support")

from podresources_agent.cli.main import podresources_agent  # noqa: E402
from tests.support.agent import Agent  # noqa: E402
from tests.support.apiserver import FakeApiServer  # noqa: E402
from tests.support.node import ScriptedNode  # noqa: E402
from tests.support.recording import RecordedNode  # noqa: E402
from tests.support.stepper import Stepper  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def bytecode(tmp_path_factory):
    """Where bytecode may not go beside the source, each process that we start would compile all of it anew."""
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):
            patch.delenv("PYTHONDONTWRITEBYTECODE")
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.mktemp("bytecode")))
        yield


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A shell has its background jobs ignore SIGINT, and the commands that we interrupt would inherit that."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


@pytest.fixture(autouse=True)
def inotify_instances():
    """A user may have only 128."""
    yield
    Stepper.close_all()


@pytest.fixture
def root():
    """Not tmp_path, which is too long for a socket."""
    with tempfile.TemporaryDirectory(prefix="pra", dir="/tmp") as directory:
        yield Path(directory)


@pytest.fixture
def make_node(root):
    with ExitStack() as stack:

        def make(*args, **kwargs):
            node = ScriptedNode(root, *args, **kwargs)
            node.kubelet.calls = []
            node.kubelet.start()
            stack.callback(node.kubelet.stop)
            return node

        yield make


@pytest.fixture
def node(make_node):
    return make_node()


@pytest.fixture
def recorded(root):
    node = RecordedNode(root)
    yield node
    node.stop()


@pytest.fixture
def start(root, tmp_path):
    """Starts a daemon on `root`. Keyword arguments are its settings."""
    numbers = itertools.count()
    with ExitStack() as stack:

        def start_agent(ready=True, **settings):
            settings.setdefault("forked", not (settings.get("prefix") or settings.get("env")))
            agent = Agent(root, tmp_path / f"agent-{next(numbers)}.log", **settings)
            stack.callback(agent.close)
            agent.wait_until_listening()
            if ready:
                agent.wait_until_ready()
            return agent

        yield start_agent


@pytest.fixture
def agent(node, start):
    return start()


@pytest.fixture
def api(tmp_path):
    with FakeApiServer(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def shared_fleet(tmp_path_factory):
    from tests.support.fleet import Fleet  # Most tests have no use for aiohttp.

    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture
def fleet(shared_fleet, monkeypatch):
    """A cluster of three real daemons, which $KUBECONFIG names. Whatever a test changes is undone after it."""
    monkeypatch.setenv("KUBECONFIG", str(shared_fleet.kubeconfig))
    yield shared_fleet
    shared_fleet.reset()


@pytest.fixture
def cli(root):
    """Runs a command in this process, on 80 columns, against the daemon that `start` starts."""
    runner = CliRunner(env={"COLUMNS": "80", "PODRESOURCES_AGENT_SOCKET": str(root / "run/agent.sock")})
    return lambda *arguments: runner.invoke(podresources_agent, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def said(cli):
    """Runs a command, checks its exit code, and returns its output as one line."""

    def run(*arguments, code=0):
        result = cli(*arguments)
        assert result.exit_code == code, result.output
        return " ".join(result.output.split())

    return run
