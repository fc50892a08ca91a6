"""The image's launcher, with real processes. A mount namespace stands for a container that has hostPID."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from podresources_agent import launcher
from tests.support.waiting import TIMEOUT, wait_for

LAUNCH = Path(__file__).parents[2] / "deploy/image/launch"
AGENT, GRPCURL = "podresources-agent", "grpcurl"
MIB = 1 << 20
ENDED = b"ended to make room for a newer one"
# Each program runs its last argument as a script.
PROGRAM = '#!/bin/sh\nfor script; do :; done\neval "$script"\n'
WATCH = "echo started; exec sleep 600"


def allocating(mib):
    return f'exec {sys.executable} -Suc \'import time; kept = b"x" * ({mib} << 20); print("started"); time.sleep(600)\''


class Container:
    def __init__(self, image, stack, limit_mib, daemon):
        self._image, self._stack = image, stack
        self._environment = {**os.environ, "PODRESOURCES_MEMORY_LIMIT": str(limit_mib * MIB) if limit_mib else ""}
        self.daemon = self._spawn("unshare", "--map-root-user", "--mount", image / AGENT, "serve", daemon)
        if not self.daemon.stdout.readline():
            assert b"unshare" in (error := self.daemon.stderr.read()), error
            pytest.skip("needs user namespaces")

    def _spawn(self, *command, **streams):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        process = self._stack.enter_context(subprocess.Popen(command, env=self._environment, **streams))
        self._stack.callback(process.kill)
        return process

    def exec(self, program, *arguments, **streams):
        enter = ["nsenter", f"--target={self.daemon.pid}", "--user", "--mount", "--preserve-credentials"]
        return self._spawn(*enter, self._image / program, *arguments, **streams)

    def start(self, program, script=WATCH, **streams):
        process = self.exec(program, script, **streams)
        assert process.stdout.readline() == b"started\n"
        return process


@pytest.fixture
def container(tmp_path):
    """Lays the files out as the Dockerfile does."""
    script = LAUNCH.read_text().replace("/opt/launcher", str(tmp_path)).replace("/opt/agent/bin/python", sys.executable)
    (tmp_path / "programs").mkdir()
    for name, text in {"launch": script, f"programs/{AGENT}": PROGRAM, f"programs/{GRPCURL}": PROGRAM}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    for name, target in {AGENT: "launch", GRPCURL: "launch", "launcher.py": launcher.__file__}.items():
        (tmp_path / name).symlink_to(target)
    with ExitStack() as stack:
        yield lambda limit_mib, daemon=WATCH: Container(tmp_path, stack, limit_mib, daemon)


def running(processes):
    return [number for number, process in enumerate(processes) if process.poll() is None]


def expect_running(processes, numbers):
    wait_for(lambda: running(processes) == numbers, lambda: running(processes))


def test_the_oldest_commands_are_ended_and_told_why(container):
    agent = container(256, allocating(36))
    commands = [agent.start(program) for program in [GRPCURL, GRPCURL, GRPCURL, GRPCURL, AGENT] * 10]
    # Commands get half of the 215 MiB or so that the daemon leaves, and the last five reserve 88.
    expect_running(commands, [45, 46, 47, 48, 49])
    assert agent.daemon.poll() is None
    for command in commands[:45]:
        assert (command.returncode, command.stderr.read().count(ENDED)) == (-signal.SIGKILL, 1)


def test_commands_that_start_at_once_share_the_same_room(container):
    agent = container(256)
    commands = [agent.exec(AGENT, WATCH) for _ in range(50)]
    for command in commands:
        assert command.stdout.readline() or ENDED in command.stderr.read()
    wait_for(lambda: len(running(commands)) == 3, lambda: running(commands))
    assert agent.start(AGENT).poll() is agent.daemon.poll() is None


@pytest.mark.parametrize(("limit_mib", "started", "left"), [(32, 2, 1), (150, 4, 2), (1 << 20, 17, 16)])
def test_the_room_follows_the_limit_and_always_holds_the_newest(container, limit_mib, started, left):
    agent = container(limit_mib)
    commands = [agent.start(AGENT) for _ in range(started)]
    expect_running(commands, list(range(started - left, started)))


def test_a_command_that_has_grown_counts_with_its_real_size(container):
    agent = container(100)
    expect_running([agent.start(GRPCURL, allocating(45)), agent.start(GRPCURL)], [1])


def test_other_containers_are_left_alone(container):
    agent, second_agent, other_pod = container(32), container(32), container(None)
    others = [second_agent.start(AGENT), other_pod.start(AGENT), other_pod.start(AGENT)]
    expect_running([*others, agent.start(AGENT), agent.start(AGENT)], [0, 1, 2, 4])


def test_a_stopped_command_with_a_full_pipe_holds_nothing_up(container):
    agent = container(32)
    fill = "dd if=/dev/zero of=/dev/fd/3 oflag=nonblock bs=4k 3>&2 2>/dev/null"
    stuck = agent.start(GRPCURL, f"{fill}; {WATCH}")
    stuck.send_signal(signal.SIGSTOP)
    expect_running([stuck, agent.start(GRPCURL)], [1])
    assert ENDED not in stuck.stderr.read()


def test_a_terminal_leaves_the_live_screen_before_it_is_told(container):
    agent = container(32)
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as file, open(terminal, "wb") as errors:
        agent.start(AGENT, stderr=errors)
        agent.start(AGENT)
        assert b"\x1b[?1049l" in file.readline()
        assert ENDED in file.readline()


def test_a_command_keeps_its_arguments_input_signals_and_exit_code(container):
    script = 'printf "%s|" "$1" "$2"; cat - /proc/self/oom_score_adj; yes | head -n 1; exit 7'
    command = container(256).exec(GRPCURL, "-d a  *", "", script)
    assert command.communicate(b"input|", TIMEOUT) == (b"-d a  *||input|1000\ny\n", b"")
    assert command.returncode == 7


def test_a_limit_with_a_unit_is_refused(container, tmp_path):
    command = container(256).exec("/usr/bin/env", "PODRESOURCES_MEMORY_LIMIT=256Mi", tmp_path / GRPCURL, WATCH)
    assert (command.wait(TIMEOUT), b"must be in bytes" in command.stderr.read()) == (2, True)


def test_the_manifests_tell_the_launcher_the_limit():
    objects = yaml.safe_load_all((LAUNCH.parents[1] / "kustomize/default/manifests.yaml").read_text())
    [[agent]] = [each["spec"]["template"]["spec"]["containers"] for each in objects if each["kind"] == "DaemonSet"]
    source = {"resourceFieldRef": {"resource": "limits.memory"}}
    assert {"name": "PODRESOURCES_MEMORY_LIMIT", "valueFrom": source} in agent["env"]
