import pytest
from click.testing import CliRunner

from podresources_agent.cli.main import podresources_agent


@pytest.fixture
def cli(root):
    """Runs a command in this process, on 80 columns, against the daemon that `start` starts."""
    runner = CliRunner(env={"COLUMNS": "80", "PODRESOURCES_AGENT_SOCKET": str(root / "run/agent.sock")})
    return lambda *arguments: runner.invoke(podresources_agent, list(map(str, arguments)), catch_exceptions=False)
