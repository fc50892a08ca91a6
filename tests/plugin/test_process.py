"""What only a process of the plugin shows: streams, signals, terminals, completion, and other operating systems."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from podresources_agent.cli.main import kubectl_podresources, plugin_completion_main
from tests.support.cluster_api import NARROW_ROLE, Node, Pod, agent_pod
from tests.support.fleet import forward_port
from tests.support.plugin import PLUGIN, manifest, plugin
from tests.support.pods import pod
from tests.support.waiting import TIMEOUT, wait_for

RELISTING_OFTEN = [
    *PLUGIN[:2],
    f"import podresources_agent.cli.targets.streams as s; s.RELIST_SECONDS = 0.2; {PLUGIN[2]}",
]
# On Windows, `signal`, `os` and `socket` lack these names, and these modules do not exist.
WITHOUT_UNIX = """
import asyncio, json, os, signal, socket, sys
pair = socket.socketpair
socket.socketpair = lambda *_, family=socket.AF_UNIX: pair(family)
for name in "fcntl grp pwd resource termios tty pty asyncinotify".split():
    sys.modules[name] = None
for module, names in {signal: "SIGPIPE SIGTSTP SIGSTOP SIGQUIT SIGHUP", os: "uname getuid geteuid fork"}.items():
    for name in names.split():
        delattr(module, name)
del socket.AF_UNIX
from podresources_agent.cluster import tunnel
tunnel.HAS_UNIX_SOCKETS = False
from podresources_agent.cli.main import plugin_main
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        plugin_main()
    except SystemExit as end:
        print("ended", sys.argv[1], end.code or 0, flush=True)
"""


@contextmanager
def running(command, **options):
    """Yields the process, and a function that waits for a line with all of some texts, after the last such line."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
    with subprocess.Popen(command, **options) as process:
        lines, position = [], 0
        reader = threading.Thread(target=lambda: [lines.append(line) for line in process.stdout], daemon=True)
        reader.start()

        def see(*texts, anywhere=False):
            def numbers():
                start = 0 if anywhere else position
                return [n for n in range(start, len(lines)) if all(text in lines[n] for text in texts)]

            nonlocal position
            position = wait_for(numbers, lambda: "".join(lines))[0] + 1
            return lines[position - 1]

        try:
            yield process, see, lines
        finally:
            process.kill()
            reader.join()


def test_watch_merges_streams_that_break_and_resume(fleet):
    fleet.run("node-a", pod("first", gpus=[0]))
    doomed = fleet.run("node-b", pod("doomed", gpus=[1]))
    fleet.add_down_node("node-d")
    with running([*RELISTING_OFTEN, "watch", "-o", "wide"]) as (watch, see, lines):
        for texts in (
            ("node-a default/first", "(initial)"),
            ("node-b default/doomed",),
            ("no answer from node node-d",),
        ):
            see(*texts, anywhere=True)

        fleet.api.nodes["node-a"].kubelet = "refusing"
        fleet.api.break_tunnels()
        see("no answer from", "node-a")
        fleet.run("node-a", pod("meanwhile", gpus=[1]))
        version = fleet.daemons["node-a"].get("meanwhile").resource_version
        fleet.api.nodes["node-a"].kubelet = "up"
        assert 0 < int(see("node-a", "ADDED", "meanwhile").partition("version=")[2].split()[0]) <= version
        see("Watching", "node-a", "again", anywhere=True)

        # A new daemon knows none of the old one's versions, so what changed in between has to be worked out.
        fleet.api.nodes["node-b"].kubelet = "refusing"
        fleet.replace_agent("node-b")
        fleet.delete("node-b", doomed)
        fleet.api.nodes["node-b"].kubelet = "up"
        see("DELETED  node-b default/doomed", "(catch-up)")

        fleet.run("node-c", pod("third"))
        see("node-c", "ADDED", "third")
        del fleet.api.nodes["node-c"]
        see("No longer watching node node-c")
        fleet.api.add(Node("node-c"), agent_pod("node-c", forward_port(fleet.daemons["node-c"])))
        see("node-c", "ADDED", "third")

        watch.send_signal(signal.SIGINT)
        assert watch.wait(TIMEOUT) == 130
    assert sum("default/first" in line for line in lines) == 1
    assert not [line for line in lines if "Traceback" in line or "waiting for podresources-agent" in line]


def test_watch_outlasts_its_nodes_and_says_when_it_cannot_find_new_ones(fleet):
    fleet.run("node-a", pod("first"))
    fleet.run("node-b", pod("second"))
    fleet.api.nodes["node-a"].labels["pool"] = "gpu"
    with running([*RELISTING_OFTEN, "watch", "--node-selector", "pool=gpu"]) as (_, see, lines):
        see("node-a", "ADDED", "first")
        del fleet.api.nodes["node-a"].labels["pool"]
        see("No longer watching node node-a")
        fleet.api.add(Node("joining", {"pool": "gpu"}, status="NotReady"))
        see("no answer from node joining")

        fleet.api.rules = set()
        see("new nodes are not watched", "the permission to list")
        fleet.api.rules = NARROW_ROLE
        fleet.api.nodes["node-b"].labels["pool"] = "gpu"
        see("New nodes are watched again")
        see("node-b", "ADDED", "second")
    assert sum("new nodes are not watched" in line for line in lines) == 1


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_does_not_wait_for_a_node(fleet):
    fleet.api.nodes["node-c"].kubelet = "silent"
    screen, terminal = pty.openpty()
    command, seen = [*PLUGIN, "list", "--node-timeout", "1h"], bytearray()
    with subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(terminal)
        try:
            wait_for(lambda: seen.extend(os.read(screen, 1 << 16)) or b"2/3" in seen)
            process.send_signal(signal.SIGINT)
            assert process.wait(TIMEOUT) == 130
        finally:
            process.kill()
    with suppress(OSError), open(screen, "rb", 0) as rest:
        while data := rest.read(1 << 16):
            seen.extend(data)
    assert (b"Asking nodes" in seen, b"\x1b[?25h" in seen, b"Traceback" in seen) == (True, True, False)


def test_every_command_runs_without_what_only_unix_has(fleet, tmp_path):
    fleet.run("node-a", pod("trainer", gpus=[0]))
    (tmp_path / "pod.json").write_text(manifest(1))
    fleet.api.add(Node("bare", {"pool": "none"}))
    codes = {"--help": 0, "list": 4, "get trainer": 0, "free": 4, "topology --node node-a": 0, "who GPU-0": 4}
    codes |= {"usage": 4, f"fit -f {tmp_path}/pod.json": 4, "why none --all-nodes": 4, "check": 4, "doctor": 1}
    codes |= {f"snapshot -f {tmp_path}/all.snap": 4}
    commands = [*map(str.split, codes), ["watch", "-o", "json"]]
    assert {command[0] for command in commands} > set(kubectl_podresources.list_commands(None))
    with running([sys.executable, "-c", WITHOUT_UNIX, json.dumps(commands)]) as (process, see, lines):
        for command, code in codes.items():
            assert see("ended ").split() == ["ended", command.split()[0], str(code)], "".join(lines)
        assert json.loads(see('"ADDED"'))["node"] == "node-a"
        assert json.loads(see('"LOST"', anywhere=True))["reason"] == "NO_AGENT"
        process.send_signal(signal.SIGINT)
        see("ended watch 130")
    assert "\x1b" not in "".join(lines)


def test_each_program_shows_its_own_examples(cli):
    for command in kubectl_podresources.list_commands(None):
        own, other = plugin(f"{command} --help").stdout, cli(command, "--help").stdout
        assert f"  kubectl podresources {command}" in own
        assert (f"podresources-agent {command}" in own, "--socket" in own) == (False, False)
        assert (f"  podresources-agent {command}" in other, "kubectl podresources" in other) == (True, False)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("w", "watch who why :4"),
        ("list --node-s", "--node-selector :4"),
        ("list --node ", "node-a node-b node-c :4"),
        ("free --node=node-b", "node-b :4"),
        ("list --context ", "test :4"),
        ("list -n m", "ml :4"),
        ("get ", "web :4"),
        ("why -n ml ", "trainer :4"),
        ("check ml/t", "ml/trainer :4"),
        ("who --node node-a GPU-3", "GPU-3 :4"),
        ("who ", ":4"),
        ("get --context none ", ":4"),
        ("fit -f ", ":0"),
    ],
)
def test_completion_speaks_the_protocol_of_kubectl(fleet, monkeypatch, capsys, line, expected):
    fleet.api.add(Pod("ml", "trainer", "node-a"), Pod("default", "web", "node-b"))
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-podresources", *line.split(" ")])
    plugin_completion_main()
    assert [offer.partition("\t")[0] for offer in capsys.readouterr().out.splitlines()] == expected.split()
