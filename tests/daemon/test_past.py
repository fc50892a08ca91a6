"""List, GetAllocatableResources, GetTopology and Fit at a past time."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client import AsyncClient, Client, InvalidArgumentError, OutOfRangeError
from podresources_agent.model.devices import Devices
from podresources_agent.model.pods import Memory
from podresources_agent.server.service import SERVICE
from podresources_agent.simulator.sysfs import two_socket_machine
from tests.fit.machines import spec, wants
from tests.support.apiserver import FakeApiServer
from tests.support.dra import DRIVER, claim, gpu_json, slice_json
from tests.support.past import settled
from tests.support.pods import GPU, container, gpu, pod
from tests.support.recording import frames
from tests.support.waiting import wait_for

SPECS = [spec(wants(cpu=2, gpu=1)), spec(wants(cpu=4)), spec(wants(gpu=2), wants(gpu=2))]
FILTERS = [{}, {"exclusive_only": True}, {"resource_name": GPU}, {"resource_name": "cpu"}, {"namespace": "other"}]


@pytest.fixture
def node(make_node):
    node = make_node()
    node.install(two_socket_machine(), [gpu(number) for number in range(4)])
    return node


def answers(client, **when):
    """Everything that can be asked about a time, without what the past is documented to lack."""
    lists = [client.list(**each, **when) for each in FILTERS]
    # The history does not keep the pods' requests, so the total requests are taken out of play.
    fits = [client.fit(each, totals=pb.NodeTotals(allocatable={"cpu": 10**6}), **when) for each in SPECS]
    replies = [*lists, client.allocatable(**when), client.topology(**when), *fits]
    pods = [each for reply in lists for each in reply.pods]
    containers = [each for p in pods for each in (*p.containers, *p.unlisted_containers)]
    containers += [holder.container for holder in replies[len(lists)].unlisted_holders]
    for message in (*replies, *pods, *containers, *(fit.room for fit in fits)):
        for field in (
            "resource_version",
            "at",
            "id",
            "cgroup_path",
            "cgroup_id",
            "cgroups",
            "enforced",
            "drift",
            "desired",
            "allocated",
            "resize",
            "unchecked_totals",
        ):
            if field in message.DESCRIPTOR.fields_by_name:
                message.ClearField(field)
    return replies


@pytest.mark.parametrize("name", ["lifecycle", "cgroup-v1-pod-scope"])
def test_the_past_of_a_real_node_is_what_was_said_then_even_after_a_restart(recorded, start, tmp_path, name):
    first, *others = frames(name)
    recorded.play(first)
    settings = {"state_dir": tmp_path / "state", "admission_timeout": "100ms"}
    agent, said = start(**settings), {}
    client = Client(agent.socket)
    for frame in others:
        recorded.play(frame)
        if "expect" in frame:
            wait_for(lambda: agent.uids(consistent=True) == frame["expect"], agent.uids)  # noqa: B023

            def steady():
                version, at, replies = agent.list().resource_version, datetime.now(UTC), answers(client)
                return version == agent.list().resource_version and {at: replies}

            said |= wait_for(steady)
    assert len({str(replies) for replies in said.values()}) > 1
    for at, replies in said.items():
        assert answers(client, at=at) == replies
    agent.stop()
    down = datetime.now(UTC)
    start(**settings)
    for at, replies in said.items():
        assert answers(client, at=at) == replies
    with pytest.raises(OutOfRangeError, match="the agent was not running then, from 2"):
        client.list(at=down)


def test_unpublished_holders_lost_devices_and_spanning_memory_are_remembered(node, start):
    wide = pod("wide", container(cpus=[2], memory=[Memory("memory", 1 << 30, (0, 1))]), unlisted=[container("i", [3])])
    node.run(wide)
    agent = start(admission_timeout="1h", poll_interval="50ms")
    client = Client(agent.socket)
    node.list(half := pod("half", gpus=[0]))
    node.kubelet.allocatable = replace(node.kubelet.allocatable, devices=Devices.of(map(gpu, range(3))))

    def changed():
        reply = client.allocatable()
        return len(reply.free_devices) == 2 and reply.unallocatable_devices and reply

    then, at = wait_for(changed), datetime.now(UTC)
    node.unlist(half)
    node.delete(wide)
    wait_for(lambda: not agent.uids() and len(client.allocatable().free_devices) == 3)

    past = asyncio.run(AsyncClient(agent.socket).allocatable(at=at))
    assert past.at.ToDatetime(UTC) == at
    for field in ("free_devices", "unallocatable_devices", "devices", "numa_nodes", "total", "free_cpu_ids"):
        assert getattr(past, field) == getattr(then, field)
    assert [each.name for each in client.list(at=at).pods] == ["wide"]


def test_the_commands_show_the_past(node, agent, cli, tmp_path):
    node.run(holder := pod("holder", gpus=[0, 2]))
    at = settled(agent).isoformat()
    node.delete(holder)
    settled(agent)
    (tmp_path / "pod.json").write_text(json.dumps({"kind": "Pod", "spec": spec(wants(gpu=2))}))

    for command in ("list", "topology"):
        assert "holder" in cli(command, "--at", at).stdout
        assert "holder" not in cli(command).stdout
    assert "As it was at" in cli("topology", "--at", at).stderr
    free = json.loads(cli("free", "--numa", 1, "--at", at, "-o", "json").stdout)
    assert ([device["id"] for device in free["free_devices"]], "at" in free) == (["GPU-3"], True)
    fit = ("fit", "-f", tmp_path / "pod.json")
    assert (cli(*fit).exit_code, cli(*fit, "--at", at).exit_code) == (0, 1)
    for arguments in (["list", "--consistent"], ["topology", "--watch"], ["topology", "-o", "nrt"]):
        assert cli(*arguments, "--at", at).exit_code == 2


def test_a_time_that_was_not_observed_is_unknown(node, start, cli):
    agent = start(holder_history_size=1)
    client, early = Client(agent.socket), settled(agent)
    for command in ("list", "free", "topology"):
        done = cli(command, "--at", "1h")
        assert (done.exit_code, done.stdout) == (3, "")
        assert "is unknown: that is before the agent's history, which begins at" in done.stderr
    node.kubelet.stop()
    agent.read_kubelet()
    agent.wait_until_stale()
    with pytest.raises(OutOfRangeError, match=r"kubelet was down or restarting then, from .* until now"):
        client.allocatable(at=datetime.now(UTC))
    node.kubelet.start()
    agent.wait_until_stale(False)
    for name in "abc":
        node.run(each := pod(name, gpus=[0]))
        settled(agent)
        node.delete(each)
    with pytest.raises(OutOfRangeError, match="older than the states that the agent still has"):
        client.list(at=early)
    with pytest.raises(InvalidArgumentError, match="in the future"):
        client.topology(at=early + timedelta(hours=1))


def test_an_older_daemon_does_not_pass_the_present_off_as_the_past(cli, root, tmp_path):
    empty = grpc.unary_unary_rpc_method_handler(lambda request, context: b"")
    methods = dict.fromkeys(["List", "GetAllocatableResources", "GetTopology", "Fit", "GetStatus"], empty)
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(SERVICE, methods)])
    (root / "run").mkdir()
    server.add_insecure_port(f"unix:{root}/run/agent.sock")
    server.start()
    (tmp_path / "pod.json").write_text(json.dumps({"kind": "Pod", "spec": SPECS[0]}))
    try:
        assert cli("list").exit_code == 0
        for command in (["list"], ["free"], ["topology"], ["fit", "-f", tmp_path / "pod.json"]):
            done = cli(*command, "--at", "5m")
            assert (done.exit_code, done.stdout, "too old" in done.stderr) == (3, "", True)
        assert "too old" in cli("why", "web").stderr
    finally:
        server.stop(None).wait()


def test_nothing_is_answered_before_kubelet_has_answered_once(start, cli):
    start(ready=False)
    for command in (["list", "--at", "5m"], ["why", "web"]):
        assert "kubelet has not answered yet" in cli(*command).stderr


def test_a_time_that_is_no_timestamp_is_refused(agent):
    for at in ({"seconds": 2**62}, {"seconds": 1, "nanos": -1}):
        with pytest.raises(grpc.RpcError) as failure:
            agent.stub.List(pb.ListRequest(at=at))
        assert failure.value.code() is grpc.StatusCode.INVALID_ARGUMENT


def test_dra_devices_are_remembered_with_their_states(node, start, tmp_path):
    with FakeApiServer(tmp_path) as api:
        api.put(
            slice_json("gpus", gpu_json(0), gpu_json(1), gpu_json(2, taints=[{"key": "a", "effect": "NoSchedule"}]))
        )
        node.run(holder := pod("holder", claims=[claim("own", "gpu-1")]))
        agent = start(dra_inventory=True, kubeconfig=api.kubeconfig)
        client = Client(agent.socket)
        wait_for(lambda: [device.name for device in client.allocatable().free_dra_devices] == ["gpu-0"])
        at, then = settled(agent), answers(client)
        node.delete(holder)
        wait_for(lambda: len(client.allocatable().free_dra_devices) == 2)
        assert answers(client, at=at) == then
        assert [each.name for each in client.list(resource_name=DRIVER, at=at).pods] == ["holder"]
