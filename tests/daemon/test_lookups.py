"""Finding a pod by a container ID, a cgroup or a PID: in the daemon, the clients, the informer and the commands."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import grpc
import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client import AsyncClient, Client, InvalidArgumentError, NotFoundError, UnavailableError
from podresources_agent.client.lookups import PodCache
from podresources_agent.history.states import Frame, changed_parts
from podresources_agent.model.methods import LIST
from podresources_agent.simulator.cgroups import container_id
from podresources_agent.simulator.kubelet import list_reply
from podresources_agent.store.events import Tenure
from tests.support.cgroups import CgroupLayout
from tests.support.lookups import node_proc, run_container
from tests.support.manual import blocks, examples
from tests.support.pods import pod
from tests.support.procfs import write_task
from tests.support.stepper import Stepper
from tests.support.waiting import code_of, wait_for

REPOSITORY = Path(__file__).parents[2]
TRAINER = pod("trainer", gpus=[0], namespace="ml", uid="6e78cff5-befb-451e-bc11-eeae4cdaaa9d")


def answer(source, **key):
    try:
        reply = source.get(**key)
    except NotFoundError:
        return None
    return reply.pod.uid, reply.container, reply.ended, reply.pod_ended


def is_stale_miss(source, **key):
    try:
        source.get(**key)
    except NotFoundError as error:
        return error.stale
    return False


@pytest.fixture
def trainer(node):
    node.run(TRAINER)
    return run_container(node, TRAINER)


@pytest.fixture
def client(trainer, agent):
    with Client(agent.socket) as client:
        yield client


def follow(client, **options):
    informer = client.informer(**options)
    threading.Thread(target=lambda: list(informer), daemon=True).start()
    wait_for(lambda: not informer.stale)
    return informer


def test_ids_outlive_their_container_and_their_pod(node, trainer, agent, client):
    identifier, path, inode = trainer
    mirror, informer = agent.watch(), follow(client)
    keys = [{"container_id": each} for each in (identifier, f"containerd://{identifier}", identifier[:13])]
    keys.append({"cgroup_id": inode})

    def answers():
        return {answer(source, **key) for source in (client, informer) for key in keys}

    [main] = client.get(uid=TRAINER.uid).pod.containers
    assert (main.id, main.cgroup_path, main.cgroup_id) == trainer
    assert path.startswith("/kubepods.slice/")
    assert answers() == {(TRAINER.uid, "main", False, False)}
    assert client.get(container_id=identifier[:13]).container_id == identifier

    second, _, _ = run_container(node, TRAINER, restart_count=1)
    wait_for(lambda: client.get(uid=TRAINER.uid).pod.containers[0].id == second)
    assert answers() == {(TRAINER.uid, "main", False, False)}
    # The directory is kept, so that this file system cannot reuse its inode as the kernel's never does.
    node.cgroups.container_path(TRAINER, "main").rename(node.root / "removed")
    wait_for(lambda: answers() == {(TRAINER.uid, "main", True, False)}, answers)
    assert set(agent.settled_story(mirror)) == {"MODIFIED trainer"}

    node.delete(TRAINER)
    node.run(later := pod("trainer", gpus=[0], namespace="ml"))
    third, _, _ = run_container(node, later)
    wait_for(lambda: answer(informer, container_id=third) == (later.uid, "main", False, False))
    keys.append({"container_id": second})
    assert answers() == {(TRAINER.uid, "main", True, True)}
    assert client.get(cgroup_id=inode).pod.containers[0].devices[0].id == "GPU-0"
    assert answer(client, uid=TRAINER.uid) is answer(informer, uid=TRAINER.uid) is None


@pytest.mark.parametrize("file_events", ["true", "false"])
def test_a_container_is_found_as_soon_as_it_has_a_cgroup(node, trainer, start, file_events):
    client = Client(start(poll_interval="1h", file_events=file_events).socket)
    if file_events == "true":  # Otherwise only a poll or the link to the container's log leads to its cgroup.
        node.cgroups.container_path(TRAINER, "debug").mkdir()
        assert answer(client, container_id=container_id(TRAINER, "debug")) == (TRAINER.uid, "", False, False)
    inode = run_container(node, TRAINER, "debug")[2]
    if file_events == "true":  # The ID is known already, so the lookup does not wait for the name.
        wait_for(lambda: client.get(cgroup_id=inode).container)
    assert answer(client, cgroup_id=inode) == (TRAINER.uid, "debug", False, False)
    node.run(new := pod("new"))
    inode = run_container(node, new)[2]
    if file_events == "false":  # Misses get one read a second, and until then no definite answer.
        wait_for(lambda: not is_stale_miss(client, cgroup_id=inode))
    assert answer(client, cgroup_id=inode) == (new.uid, "main", False, False)


@pytest.mark.parametrize("file_events", ["true", "false"])
def test_ids_of_no_pod_cost_kubelet_next_to_nothing(node, trainer, start, file_events):
    agent, usual = start(poll_interval="1h", file_events=file_events), node.kubelet.answers[LIST]
    node.kubelet.answers[LIST] = lambda request: time.sleep(0.03) or usual(request)
    before, began_at = len(node.kubelet.calls), time.monotonic()
    calls = [agent.stub.List.future(pb.ListRequest(consistent=True))]
    for _ in range(60):  # Misses keep arriving while a read runs.
        calls.append(agent.stub.Get.future(pb.GetRequest(cgroup_id=2**63)))
        time.sleep(0.01)
    assert {call.code() for call in calls[1:]} == {grpc.StatusCode.NOT_FOUND}
    assert len(node.kubelet.calls) - before < 6 + time.monotonic() - began_at


def test_a_miss_does_not_wait_for_a_hung_kubelet(node, trainer, agent, client):
    usual, is_hung, may_answer = node.kubelet.answers[LIST], threading.Event(), threading.Event()
    node.kubelet.answers[LIST] = lambda request: (is_hung.set(), may_answer.wait(20), usual(request))[2]
    read = agent.stub.List.future(pb.ListRequest(consistent=True))
    assert is_hung.wait(20)
    began_at = time.monotonic()
    assert is_stale_miss(client, cgroup_id=2**63)
    assert time.monotonic() - began_at < 4
    may_answer.set()
    read.exception()


def test_a_lingering_pod_is_found_by_its_processes(node, trainer, agent, client, monkeypatch):
    path = trainer[1]
    cgroups = {10: path, 11: f"{os.path.dirname(path)}/crio-conmon-{trainer[0]}"}
    cgroups[12] = cgroups[11].replace("6e78", "0000")
    node_proc(node.root / "caller", monkeypatch, cgroups)
    node.unlist(TRAINER)
    agent.read_kubelet()
    wait_for(lambda: answer(client, uid=TRAINER.uid) is None)
    assert answer(client, pid=10) == (TRAINER.uid, "main", True, True)
    assert answer(client, pid=11) == (TRAINER.uid, "", True, True)
    with pytest.raises(NotFoundError, match=r"process 12 is in the pod with UID 0000.*kubelet no longer lists"):
        client.get(pid=12)
    with pytest.raises(NotFoundError, match=f"process 10 is in the pod with UID {TRAINER.uid}"):
        follow(client).get(pid=10)


def test_the_informers_misses_are_stale_until_its_first_list_has_ended(client):
    informer = client.informer(allow_bookmarks=True)
    events = iter(informer)
    next(events)
    assert (informer.stale, is_stale_miss(informer, cgroup_id=1)) == (False, True)
    assert next(events).initial_events_end
    assert not is_stale_miss(informer, cgroup_id=1)


def test_a_miss_is_stale_while_kubelet_is_down(node, agent, client):
    node.kubelet.stop()
    agent.read_kubelet()
    agent.wait_until_stale()
    assert is_stale_miss(client, container_id="f" * 13)


def test_a_containers_own_cgroups_are_found_without_an_event_each(node, trainer, client):
    version, inodes = client.list(consistent=True).resource_version, []
    for number in range(3):
        (child := node.cgroups.container_path(TRAINER, "main") / f"job{number}").mkdir()
        inodes.append(child.stat().st_ino)
        assert answer(client, cgroup_id=inodes[-1]) == (TRAINER.uid, "main", False, False)
        child.rename(node.root / child.name)
    assert client.list(consistent=True).resource_version == version
    assert answer(client, cgroup_id=inodes[0]) == (TRAINER.uid, "main", False, False)


def test_every_cgroup_of_a_pod_leads_to_it(node, trainer, start, said):
    identifier, path, scope_inode = trainer
    setup, _, _ = run_container(node, TRAINER, "setup")
    scope, top = node.cgroups.container_path(TRAINER, "main"), node.cgroups.pod_path(TRAINER)
    directories = {
        scope / "container": "main",
        scope / "container/system.slice/sshd.service": "main",
        node.cgroups.container_path(TRAINER, "the sandbox"): "",
        top / f"crio-conmon-{identifier}.scope": "",
    }
    for directory in directories:
        directory.mkdir(parents=True)
    client = Client(start().socket)
    for directory, name in {**directories, scope: "main"}.items():
        assert answer(client, cgroup_id=directory.stat().st_ino) == (TRAINER.uid, name, False, False)
    assert answer(client, container_id=setup) == (TRAINER.uid, "setup", False, False)
    [main] = client.get(container_id=identifier).pod.containers
    assert (main.cgroup_path, main.cgroup_id) == (f"{path}/container", (scope / "container").stat().st_ino)
    assert f"Container setup (an init or ephemeral container): ID: {setup}" in said("get", "--cgroup-id", scope_inode)


def test_cgroup_v1_has_no_cgroup_ids(make_node, start):
    node = make_node(CgroupLayout(1, "cgroupfs"))
    node.run(TRAINER)
    identifier, _, inode = run_container(node, TRAINER)
    client = Client(start().socket)
    [main] = client.get(container_id=identifier).pod.containers
    assert (main.cgroup_path, main.cgroup_id) == (f"/kubepods/burstable/pod{TRAINER.uid}/{identifier}", 0)
    with pytest.raises(UnavailableError, match="cgroup v1"):
        client.get(cgroup_id=inode)


def test_a_lost_source_ends_no_container(node, trainer, agent, client, said, monkeypatch):
    (node.root / "sys/fs/cgroup").rename(node.root / "unmounted")
    agent.read_kubelet()
    agent.wait_for_problem("cgroups")
    assert answer(client, container_id=trainer[0], consistent=True) == (TRAINER.uid, "main", False, False)
    with pytest.raises(UnavailableError, match="cgroups, which it cannot read"):
        client.get(container_id="f" * 13)
    assert "cannot read" in said("get", "--container-id", "f" * 13, code=3)
    new_container = trainer[1].replace(trainer[0], "f" * 64)
    node_proc(node.root / "caller", monkeypatch, {10: new_container, 11: new_container.replace("6e78", "0000")})
    assert client.get(pid=10).pod.uid == TRAINER.uid
    assert "cannot read" in said("get", "--pid", 11, code=3)
    node.kubelet.stop()
    agent.read_kubelet()
    agent.wait_until_stale()
    assert client.get(container_id=trainer[0]).stale


def test_bad_and_ambiguous_ids_are_refused(node, trainer, agent, client, said):
    twin = trainer[0][:13] + "0" * 51
    (node.cgroups.pod_path(TRAINER) / f"cri-containerd-{twin}.scope").mkdir()
    assert client.get(container_id=twin).container_id == twin
    for source in (client, follow(client)):
        with pytest.raises(InvalidArgumentError, match="give more of the ID"):
            source.get(container_id=twin[:13])
        for bad in ({}, {"container_id": "containerd://"}, {"cgroup_id": 1, "uid": "u"}, {"pid": 1, "cgroup_id": 1}):
            with pytest.raises(InvalidArgumentError):
                source.get(**bad)
    for bad in ({"container_id": "xyz"}, {"container_id": "a" * 65}, {"container_id": "ab", "cgroup_id": 1}):
        assert code_of(agent.stub.Get, pb.GetRequest(**bad)) is grpc.StatusCode.INVALID_ARGUMENT
    assert "give more of the ID" in said("get", twin[:13], code=2)
    for bad in ((), ("trainer", "--pid", 1), ("--cgroup-id", 2**64), ("--container-id", ""), ("--pid", 0)):
        said("get", *bad, code=2)


def test_pids(node, trainer, agent, client, monkeypatch, said):
    identifier, path, _ = trainer
    pod_path = os.path.dirname(path)
    cgroups = {10: path, 11: f"{path}/container", 12: f"{path} (deleted)", 13: f"{pod_path}/crio-conmon-{identifier}"}
    node_proc(proc := node.root / "caller", monkeypatch, {**cgroups, 14: "/system.slice/sshd.service"})
    write_task(proc, 15, cgroup=f"0::/../{os.path.basename(path)}")  # The caller is in the same pod.
    write_task(proc, 16, cgroup=f"0::/../../{os.path.basename(pod_path)}/cri-containerd-{'e' * 64}.scope")

    class Blocking:
        def get(self, **key):
            return asyncio.run(AsyncClient(agent.socket).get(**key))

    for source in (client, follow(client), Blocking()):
        names = {pid: answer(source, pid=pid)[:2] for pid in (*cgroups, 15, 16)}
        assert names == {pid: (TRAINER.uid, "" if pid in (13, 16) else "main") for pid in names}
        with pytest.raises(NotFoundError, match=r"in no pod: it belongs to sshd\.service"):
            source.get(pid=14)
        with pytest.raises(NotFoundError, match="may have ended"):
            source.get(pid=99)
    assert said("get", "--pid", 10).startswith(f"Container main ({identifier[:13]}) of pod ml/trainer.")

    shutil.rmtree(proc)
    write_task(proc, 1)
    for pid in (1, 10):
        assert "only its own container's PIDs" in said("get", "--pid", pid, code=1)


def test_the_informer_keeps_no_cgroup_id_across_a_possible_reboot_and_ends_no_filtered_pod():
    def cache_after(*later, **event):
        each = pb.Pod(namespace="ml", name="a", uid="u", cgroups=[pb.Cgroup(container_id="ab", id=7)])
        cache = PodCache([each])
        cache.apply(pb.WatchEvent(action="DELETED", pod=each, **event))
        for other in later:
            cache.apply(other)
        source = type("Source", (), {"get": lambda _, **key: cache.get(pb.GetRequest(**key), stale=False)})()
        return [(found := answer(source, **key)) and found[2] for key in ({"container_id": "ab"}, {"cgroup_id": 7})]

    assert cache_after(reason="POD_ENDED", resource_version=5) == [True, True]
    assert cache_after(reason="POD_ENDED") == [True, None]
    assert cache_after(reason="ASSIGNMENT_CHANGED", resource_version=5) == [False, False]
    new_list = pb.WatchEvent(action="BOOKMARK", initial_events_end=True)
    assert cache_after(new_list, reason="ASSIGNMENT_CHANGED", resource_version=5) == [None, None]
    assert cache_after(reason="FILTER_CHANGED", resource_version=5) == [None, None]


def test_a_restored_informer_answers_before_it_connects(trainer, agent, client):
    informer = client.informer()
    next(iter(informer))
    agent.stop()
    reply = client.informer(saved=informer.save()).get(container_id=trainer[0])
    assert (reply.pod.name, reply.stale) == ("trainer", True)


def test_a_restart_adds_nothing_to_the_history(node, trainer):

    def frame(now):
        stepper.step(now, list_reply([TRAINER]), 1)
        return Frame(now, stepper.pods, {TRAINER.key: Tenure(0, False)})

    stepper = Stepper(node.root)
    before = frame(1)
    run_container(node, TRAINER, restart_count=1)
    after = frame(2)
    assert before.pods[TRAINER.key].containers[0].cgroup != after.pods[TRAINER.key].containers[0].cgroup
    assert list(changed_parts(before, after)) == []
    assert trainer[0].encode() not in next(changed_parts(Frame(0), before))[2]


def test_get_takes_what_who_points_to(node, trainer, agent, cli, said, monkeypatch):
    identifier, path, inode = trainer
    node_proc(node.root / "caller", monkeypatch, {48213: path})
    assert f"ID: {identifier} Cgroup: {path} Cgroup ID: {inode}" in said("get", "ml/trainer")
    things = (identifier, identifier[:13], f"containerd://{identifier}", f"0::{path}", os.path.dirname(path))
    for thing in (*things, f"/sys/fs/cgroup{path}", 48213, inode):
        output = cli("who", thing).output
        assert "spelling" not in output
        commands = re.findall(r"podresources-agent (get .+)", output)
        assert any("Name: trainer" in " ".join(cli(*each.split()).output.split()) for each in commands), output
    assert f"get {identifier}" in cli("who", identifier, "-o", "json").stderr
    assert f"get --pid 48213 --socket={agent.socket}" in said("who", 48213, "--socket", agent.socket)
    assert "check the spelling" in said("who", "GPU-77")
    assert "not in the namespace web" in said("get", identifier, "-n", "web", code=2)
    assert "names no pod" in said("get", "/system.slice/sshd.service", code=1)

    node.run(named := pod(identifier[:12]))
    assert json.loads(cli("get", named.name, "--consistent", "-o", "json").stdout)["pod"]["uid"] == named.uid
    node.delete(TRAINER)
    wait_for(lambda: "The pod has ended" in said("get", "--container-id", identifier))


def test_the_task_page(node, trainer, agent, cli, monkeypatch):
    """Runs each command and program as it is written, and compares what it prints."""
    page = "docs/tasks/monitoring-agent.md"
    node_proc(node.root / "caller", monkeypatch, {48213: trainer[1], 1290: "/system.slice/gdm.service"})
    (tools := node.root / "bin").mkdir()
    smi = r"printf 'pid, used_gpu_memory [MiB]\n48213, 30210 MiB\n1290, 4 MiB\n'"
    python = f'exec {sys.executable} "$@"'
    scripts = {
        "nvidia-smi": smi,
        "python": python,
        "podresources-agent": python.replace('"', '-m podresources_agent "', 1),
    }
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    environment = {
        **os.environ,
        "PATH": f"{tools}:{os.environ['PATH']}",
        "PODRESOURCES_AGENT_SOCKET": str(agent.socket),
    }
    commands, programs = examples(page), list(zip(blocks(page, "python"), blocks(page, "text"), strict=True))
    assert (len(commands), len(programs)) == (2, 1)
    for runner, (text, expected) in [*(("sh", each) for each in commands), ("python", programs[0])]:
        options = {"env": environment, "cwd": REPOSITORY, "capture_output": True, "text": True, "timeout": 60}
        done = subprocess.run([runner, "-c", text], check=True, **options)
        assert done.stdout == expected
