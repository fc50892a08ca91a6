"""The text that `watch` prints: times, what a MODIFIED changed, and its layout on a terminal."""

import os
import pty
import subprocess
from datetime import datetime, timedelta

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.render.changes import changes
from podresources_agent.cli.render.pods import Earlier, event_line, folded
from podresources_agent.cli.render.text import UNLIMITED, plain
from tests.support.agent import COMMAND
from tests.support.pods import pod
from tests.support.waiting import wait_for

Event = pb.WatchEvent
MIB = 1 << 20
NOON = datetime.now().replace(hour=12, minute=0, second=0, microsecond=0)
GPUS = [f"GPU-5f1c0a3e-7b1d-4c2e-9a6f-0d8e3b7c1a4{number}" for number in range(3)]


def trainer(labels=None, **container):
    return pb.Pod(namespace="ml", name="trainer", labels=labels, containers=[{"name": "main", **container}])


def event(action, subject, at=NOON, **fields):
    return Event(action=action, pod=subject, time={"seconds": int(at.timestamp())}, resource_version=7, **fields)


def shown(subject, width=80, **options):
    return [plain(line).rstrip() for line in folded(event_line(subject, **options), width)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            {"enforced": {"memory_limit_bytes": 64 * MIB, "cpu_ids": [1, 2, 3]}},
            {"enforced": {"memory_limit_bytes": 128 * MIB, "cpu_limit_millis": 0}},
            [
                "containers[main].enforced.cpu_ids: 1-3 -> <none>",
                "containers[main].enforced.cpu_limit_millis: <none> -> 0",
                "containers[main].enforced.memory_limit_bytes: 64Mi -> 128Mi",
            ],
        ),
        (
            {"labels": {"team": "ml", "old": "", "same": "x"}},
            {"labels": {"team": "web", "same": "x"}},
            ['labels[old]: "" -> <none>', "labels[team]: ml -> web"],
        ),
        (
            {"devices": [{"id": "a"}, {"id": "b"}]},
            {"devices": [{"id": "a"}, {"id": "b", "unallocatable": True, "numa_source": "SYSFS"}]},
            [
                "containers[main].devices[b].numa_source: NUMA_SOURCE_UNKNOWN -> SYSFS",
                "containers[main].devices[b].unallocatable: false -> true",
            ],
        ),
        (
            {"memory": [{"type": "memory"}, {"type": "memory"}]},
            {"memory": [{"type": "memory", "numa_nodes": [0]}, {"type": "memory"}]},
            ["containers[main].memory[0].numa_nodes: <none> -> 0"],
        ),
        ({}, {"drift": {}}, ["containers[main].drift: <none> -> {}"]),
        ({"drift": {"extra_cpu_ids": [1], "missing_cpu_ids": [2]}}, {}, ["containers[main].drift: {...} -> <none>"]),
        (
            {"labels": {"sha": "a" * 64}},
            {"labels": {"sha": "b" * 64}},
            [f"labels[sha]: {'a' * 14}...{'a' * 14} -> {'b' * 14}...{'b' * 14}"],
        ),
        (
            {"labels": {"sha": "a" * 64}},
            {"labels": {"sha": f"{'a' * 30}b{'a' * 33}"}},
            [f"labels[sha]: {'a' * 64} -> {'a' * 30}b{'a' * 33}"],
        ),
    ],
)
def test_a_change_has_its_path_and_both_values(old, new, expected):
    newer = trainer(**new)
    newer.resource_version = 9
    assert changes(trainer(**old), newer, wide=False) == expected


def test_a_restart_shows_each_containers_short_id_once():
    def running(digit, sandbox="f"):
        main = pb.Cgroup(container="main", container_id=digit * 64, id=int(digit))
        container = pb.Container(name="main", id=main.container_id, cgroup_path=f"/pod/{digit}", cgroup_id=main.id)
        return pb.Pod(containers=[container], cgroups=[main, pb.Cgroup(container_id=sandbox * 64)])

    assert changes(running("1"), running("2"), wide=False) == [f"containers[main].id: {'1' * 13} -> {'2' * 13}"]
    assert changes(running("1"), running("1", "e"), wide=False) == ["cgroups changed, which -o wide shows"]
    assert "containers[main].cgroup_path: /pod/1 -> /pod/2" in changes(running("1"), running("2"), wide=True)


def test_only_wide_output_has_all_of_many_changes():
    labelled = trainer({f"label-{number}": "x" for number in range(20)})
    assert changes(trainer(), labelled, wide=False)[12:] == ["+8 more, which -o wide shows"]
    assert len(changes(trainer(), labelled, wide=True)) == 20


def test_a_modified_is_compared_with_the_last_event_of_its_pod():
    earlier = Earlier()

    def show(action, team, width=80):
        subject = event(action, trainer({"team": team, "tier": team}, cpu_ids=[2]))
        return shown(subject, width, earlier=earlier.swap(subject))

    unknown = ["12:00:00 MODIFIED ml/trainer cpus=2 (earlier state unknown)"]
    assert show(Event.MODIFIED, "a") == unknown
    assert show(Event.MODIFIED, "b") == [
        "12:00:00 MODIFIED ml/trainer",
        "           labels[team]: a -> b;",
        "           labels[tier]: a -> b",
    ]
    assert show(Event.MODIFIED, "\x1b", UNLIMITED) == [
        r"12:00:00 MODIFIED ml/trainer  labels[team]: b -> \x1b; labels[tier]: b -> \x1b"
    ]
    show(Event.DELETED, "c")
    assert show(Event.MODIFIED, "d") == unknown


def test_long_names_and_ids_fit_80_columns_whole():
    subject = trainer(cpu_ids=range(8), devices=[{"id": gpu} for gpu in GPUS])
    subject.name = "llama-70b-finetune-pytorchjob-worker-7d9f8b6c5d-x7k2p"
    deleted = event(Event.DELETED, subject, reason="POD_ENDED")
    assert shown(deleted, node="ip-10-0-123-45.us-west-2.compute.internal") == [
        "12:00:00 DELETED  ip-10-0-123-45.us-west-2.compute.internal",
        f"           ml/{subject.name} cpus=0-7",
        f"           devices={GPUS[0]},",
        f"           {GPUS[1]},",
        f"           {GPUS[2]} (POD_ENDED)",
    ]


def test_a_time_that_is_old_uncertain_or_missing_says_so():
    yesterday = NOON - timedelta(days=1)
    assert shown(event(Event.ADDED, trainer(), yesterday))[0].startswith(f"{yesterday:%Y-%m-%d}T12:00:00")
    bounded = event(Event.ADDED, trainer(), earliest_time={"seconds": int(NOON.timestamp()) - 60})
    assert shown(bounded) == ["12:00:00 ADDED    ml/trainer (or as early as 11:59:00)"]
    assert shown(Event(action="ADDED", pod=trainer())) == ["--:--:-- ADDED    ml/trainer (initial)"]


def test_the_command_on_a_terminal(node, agent):
    version = agent.list().resource_version
    subject = pod("a-pod-whose-name-is-long-enough-to-need-a-line-of-its-own", cpus=[1], gpus=[0])
    node.run(subject)
    agent.list(consistent=True)
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    command = [*COMMAND, "watch", "--socket", agent.socket, "--since", str(version)]
    environment = {**os.environ, "COLUMNS": "80", "NO_COLOR": "1"}
    seen = bytearray()
    with open(screen, "rb") as file, subprocess.Popen(command, stdout=terminal, env=environment) as watch:

        def see(text):
            wait_for(lambda: seen.extend(file.read() or b"") or text in seen, seen.decode)

        try:
            see(b"devices=GPU-0")
            node.enforce(subject, memory_limit_bytes=96 * MIB)
            see(b"-> 96Mi")
        finally:
            watch.kill()
            os.close(terminal)
    assert max(map(len, seen.decode().splitlines())) <= 80
    assert "containers[main].enforced.memory_limit_bytes: " in seen.decode()
