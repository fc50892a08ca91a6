"""How the daemon takes, keeps and gives up its socket."""

import os
import signal
import socket
import stat

import pytest
from grpc import StatusCode

from podresources_agent.server.socket_file import SocketFile
from tests.support.agent import run_command
from tests.support.pods import pod
from tests.support.waiting import TIMEOUT, wait_for


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def refusal(root, path):
    result = run_command("serve", "--host-root", root, "--socket", path, "--metrics-address=")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    return result.stderr


def test_mode_and_group(node, start):
    agent = start()
    assert mode(agent.socket) == 0o660
    agent.stop()
    group = 4242 if os.geteuid() == 0 else os.getgroups()[-1]
    path = start(socket_mode="0640", socket_group=group).socket
    assert (mode(path), path.stat().st_gid) == (0o640, group)


def test_the_socket_is_never_wider_than_its_mode_whatever_the_umask(root):
    seen = []
    with socket.socket(socket.AF_UNIX) as listener:

        def bind(path):
            listener.bind(str(path))
            seen.append((mode(path), (root / "a.sock").exists()))

        umask, file = os.umask(0), SocketFile(root / "a.sock", 0o660, None, [])
        try:
            file.claim(bind)
        finally:
            file.release()
            assert os.umask(umask) == 0
    assert seen == [(0o600, False)]


def test_a_dead_socket_is_replaced(node, start):
    killed = start()
    killed.process.kill()
    killed.process.wait()
    assert killed.socket.exists()
    assert not start().list().stale


def test_a_second_daemon_is_refused_and_the_first_unharmed(root, agent):
    assert "already running" in refusal(root, agent.socket)
    assert run_command("list", "--socket", agent.socket).returncode == 0


def test_a_living_socket_and_other_files_are_left_alone(root):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(root / "a.sock"))
        listener.listen()
        inode = (root / "a.sock").stat().st_ino
        assert "another program is listening" in refusal(root, root / "a.sock")
        assert (root / "a.sock").stat().st_ino == inode
    (root / "notes").write_text("mine")
    assert "is not a socket" in refusal(root, root / "notes")
    assert (root / "notes").read_text() == "mine"


def test_kubelets_paths_are_refused_even_while_it_is_down(root, node):
    node.kubelet.stop()
    (root / "alias").symlink_to(node.kubelet.socket.parent)
    for path in (node.kubelet.socket, root / "alias/kubelet.sock", node.device_plugins / "kubelet.sock"):
        assert "kubelet's own socket" in refusal(root, path)
    assert not list(node.kubelet.socket.parent.iterdir())


def test_paths_that_cannot_work_say_why(root):
    (root / "file").touch()
    assert "too long" in refusal(root, root / ("x" * 120))
    assert f"cannot serve on {root}/file/a.sock" in refusal(root, root / "file/a.sock")


def test_a_path_with_characters_that_mean_something_in_a_url(root, node, start):
    assert start(socket=root / "a b%20#?/c.sock").socket.is_socket()


def test_a_socket_that_someone_removed_comes_back(node, agent):
    agent.socket.unlink()
    wait_for(agent.socket.exists)
    node.run(pod("a"))
    assert "a" in run_command("list", "--consistent", "--socket", agent.socket).stdout.split()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_streams_with_unavailable_and_exits_zero(node, start, signal_number):
    agent = start(forked=False)
    mirrors = [agent.watch(), agent.watch(allow_modified=True)]
    agent.process.send_signal(signal_number)
    assert agent.process.wait(TIMEOUT) == 0
    for mirror in mirrors:
        error = wait_for(lambda mirror=mirror: mirror.error)
        assert (error.code(), error.details()) == (StatusCode.UNAVAILABLE, "the agent is shutting down")
    assert not agent.socket.exists()
