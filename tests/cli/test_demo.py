import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.agent import COMMAND, run_command
from tests.support.waiting import TIMEOUT


def test_the_demo_serves_a_live_socket_and_cleans_up_on_ctrl_c():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "demo"], start_new_session=True, **pipes) as demo:
        try:
            output = ""
            while not re.search(r"ADDED +ml/train-0 cpus=.*GPU-.*nic.example.com/demo/nic-0", output):
                line = demo.stdout.readline()
                assert line, output + demo.stderr.read()
                output += line
            assert "allocatable changed" not in output
            socket = Path(re.search(r"--socket (\S+)", output)[1])
            assert "train-0" in run_command("list", "--socket", socket).stdout
        finally:
            os.killpg(demo.pid, signal.SIGINT)  # As a terminal does: the daemon gets it too.
        assert (demo.wait(TIMEOUT), demo.stderr.read()) == (0, "")
    assert not socket.parent.exists()


def test_the_demo_runs_from_a_wheel_and_stops_by_itself(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    # The working directory comes first on Python's path, so this is the wheel's code and not the checkout's.
    result = run_command("demo", "--duration", "2s", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "ADDED    shop/db-0" in result.stdout
