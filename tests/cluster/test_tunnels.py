"""Real daemons, asked through the stand-in API server."""

import asyncio
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.cli.targets.fan_out import ask_each
from podresources_agent.client import (
    AsyncClient,
    Client,
    ClusterCause,
    ClusterError,
    NotFoundError,
    UnavailableError,
    UnimplementedError,
    node_route,
)
from podresources_agent.cluster import Cluster, tunnel
from podresources_agent.kube.backoff import Backoff
from podresources_agent.model.devices import Device
from podresources_agent.server.service import SERVICE
from tests.support.cluster_api import FORWARD_PORT, NARROW_ROLE, Node, agent_pod
from tests.support.manual import blocks
from tests.support.pods import pod
from tests.support.waiting import wait_for


@pytest.fixture
def cluster(fleet):
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(node_route, "Backoff", lambda: Backoff(0.02))


def node_name(client):
    return client.status().node_name


def ask(cluster, agents, call, concurrency=8, timeout=30):
    return ask_each(cluster, agents, call, concurrency, timeout)


def outcomes(cluster, agents=None, call=node_name, **options):
    results = ask(cluster, agents or cluster.agents(), call, **options)
    return {node: getattr(each, "cause", type(each)) if isinstance(each, Exception) else each for node, each in results}


def tunnels_opened(fleet):
    return fleet.api.count("get", "pods/portforward")


def test_each_node_answers_for_itself_through_one_tunnel(fleet, cluster):
    fleet.api.rules = NARROW_ROLE
    fleet.run("node-b", pod("trainer", gpus=[0]))

    def call(client):
        return client.node, node_name(client), [each.name for each in client.list().pods]

    assert outcomes(cluster, call=call) == {
        "node-a": ("node-a", "node-a", []),
        "node-b": ("node-b", "node-b", ["trainer"]),
        "node-c": ("node-c", "node-c", []),
    }
    assert tunnels_opened(fleet) == 3
    wait_for(lambda: not fleet.api.tunnels)


def test_each_way_of_failing_has_its_cause(fleet, cluster):
    def greet(request, context):
        return pb.GetStatusResponse(node_name="old").SerializeToString()

    handler = grpc.method_handlers_generic_handler(SERVICE, {"GetStatus": grpc.unary_unary_rpc_method_handler(greet)})
    old = grpc.server(ThreadPoolExecutor(1), [handler])
    port_of_a = fleet.agent_pod("node-a").ports[FORWARD_PORT]
    fleet.add_down_node("down")
    fleet.api.add(Node("old"), agent_pod("old", old.add_insecure_port("127.0.0.1:0")))
    fleet.api.add(Node("misled"), agent_pod("misled", port_of_a))
    fleet.api.add(Node("deaf"), replace(agent_pod("deaf", 0), ports={}))
    fleet.api.add(Node("cut-off", kubelet="refusing"), agent_pod("cut-off", 0))
    agents = cluster.agents()
    del fleet.api.pods["podresources-agent", fleet.agent_pod("node-c").name]
    old.start()
    try:
        assert outcomes(cluster, agents, lambda client: len(client.topology().numa_nodes)) == {
            "node-a": 2,
            "node-b": 2,
            "node-c": ClusterCause.AGENT_NOT_RUNNING,
            "down": ClusterCause.NODE_DOWN,
            "old": UnimplementedError,
            "misled": ClusterCause.WRONG_NODE,
            "deaf": ClusterCause.FORWARDING_OFF,
            "cut-off": ClusterCause.NODE_DOWN,
        }
    finally:
        old.stop(None)
    wait_for(lambda: not fleet.api.tunnels)


@pytest.mark.parametrize("verb", ["get", "create"])
def test_a_missing_permission_to_forward(fleet, cluster, verb):
    fleet.api.rules = NARROW_ROLE - {(verb, "pods/portforward", "podresources-agent")}
    [(_, failure)] = ask(cluster, cluster.agents("node-a"), node_name)
    assert failure.cause is ClusterCause.FORBIDDEN
    assert "create pods/portforward in the namespace podresources-agent" in failure.message


def test_a_refusal_by_kubelet_is_not_blamed_on_the_user(fleet, cluster):
    agents = cluster.agents("node-a")
    fleet.api.refusals = [(403, "Forbidden (user=kube-apiserver, verb=get, resource=nodes, subresource=proxy)")]
    [(_, failure)] = ask(cluster, agents, node_name)
    assert (failure.cause, "user=kube-apiserver" in failure.message) == (ClusterCause.TUNNEL_BROKEN, True)


def test_the_daemons_own_errors_and_the_callers_pass_through(cluster):
    [(_, failure)] = ask(cluster, cluster.agents("node-a"), lambda client: client.get("default", "missing"))
    assert type(failure) is NotFoundError
    with pytest.raises(ZeroDivisionError):
        outcomes(cluster, call=lambda client: 1 / 0)


def test_a_node_has_one_deadline_for_all_that_is_asked(fleet, cluster):
    def keep_asking(client):
        while True:
            client.status()

    fleet.api.nodes["node-a"].kubelet = "silent"
    frozen = fleet.daemons["node-b"].process
    frozen.send_signal(signal.SIGSTOP)
    try:
        assert list(outcomes(cluster, call=keep_asking, timeout=0.2).values()) == [ClusterCause.TIMEOUT] * 3
        wait_for(lambda: not fleet.api.tunnels)
    finally:
        frozen.send_signal(signal.SIGCONT)


def test_a_slow_node_holds_up_no_other_nor_the_end(fleet, cluster):
    fleet.api.nodes["node-a"].kubelet = "silent"
    results = ask(cluster, cluster.agents(), node_name, concurrency=2, timeout=3600)
    assert [next(results)[1], next(results)[1]] == ["node-b", "node-c"]
    cluster.close()
    assert "closed" in str(next(results)[1])


def test_field_case_89_a_tunnel_that_ends_just_as_grpc_dials_logs_nothing(fleet, cluster, caplog):
    """Ctrl-C ends every tunnel, so among 200 nodes some are at this point."""
    opened, target = tunnel.open_tunnel(cluster.api, cluster.agents("node-a")[0], 30)

    async def dial_and_close():
        dialler.connect(target.removeprefix("unix:"))
        opened.close()

    with socket.socket(socket.AF_UNIX) as dialler:
        cluster.api.run(dial_and_close())
        wait_for(lambda: not fleet.api.tunnels)
    assert not caplog.records


def test_concurrency_is_bounded(cluster):
    pair, threads = threading.Barrier(2, timeout=20), set()

    def call(client):
        threads.add(threading.current_thread())
        pair.wait()

    assert len(list(ask(cluster, cluster.agents() * 4, call, concurrency=2))) == 12
    assert len(threads) == 2


@pytest.mark.parametrize("has_unix_sockets", [True, False], ids=["unix", "windows"])
def test_nothing_listens_locally_once_the_tunnel_is_open(fleet, root, monkeypatch, has_unix_sockets):
    listeners, create_server = [], socket.create_server

    def spy(address, **options):
        listeners.append(create_server(address, **options))
        assert os.stat(os.path.dirname(address)).st_mode & 0o77 == 0 if has_unix_sockets else address[0] == "127.0.0.1"
        return listeners[-1]

    monkeypatch.setattr(tunnel, "HAS_UNIX_SOCKETS", has_unix_sockets)
    monkeypatch.setattr(socket, "create_server", spy)
    monkeypatch.setattr("tempfile.tempdir", str(root))
    with Client(node="node-a") as client:
        assert node_name(client) == "node-a"
        assert len(fleet.api.tunnels) == 1
        assert ([each.fileno() for each in listeners], list(root.iterdir())) == ([-1], [])


def test_a_temporary_directory_that_is_too_deep(fleet, root, monkeypatch):
    (root / ("d" * 120)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(root / ("d" * 120)))
    with Client(node="node-a") as client, pytest.raises(ClusterError, match="TMPDIR"):
        client.status()
    wait_for(lambda: not fleet.api.tunnels)


def test_large_messages_and_threads_share_a_tunnel(fleet):
    ids = [f"{number:0200}" for number in range(3000)]
    fleet.run("node-a", pod("large", devices=[Device("example.com/slice", each, ()) for each in ids]))
    with Client(node="node-a") as client, ThreadPoolExecutor(4) as pool:
        for reply in pool.map(lambda _: client.get("default", "large"), range(4)):
            assert [device.id for device in reply.pod.containers[0].devices] == ids
    assert tunnels_opened(fleet) == 1


def test_an_informer_outlasts_its_tunnel_and_its_agents_pod(fleet):
    def story(count):
        return [
            f"{event.Action.Name(event.action)} {event.pod.name}"
            for _, event in zip(range(count), events, strict=False)
        ]

    first = fleet.run("node-a", pod("first", gpus=[0]))
    with Client(node="node-a", kubeconfig=fleet.kubeconfig, context="test") as client:
        informer = client.informer()
        events = iter(informer)
        assert story(1) == ["ADDED first"]
        fleet.api.break_tunnels()
        fleet.run("node-a", pod("second", gpus=[1]))
        assert story(1) == ["ADDED second"]
        fleet.replace_agent("node-a")
        fleet.delete("node-a", first)
        assert story(1) == ["DELETED first"]
        assert informer.error is None
    assert story(1) == []
    wait_for(lambda: not fleet.api.tunnels)


def test_an_informer_waits_for_a_node_that_is_down(fleet, cluster, caplog):
    fleet.run("node-a", pod("trainer", gpus=[0]))
    fleet.api.nodes["node-a"].status = "NotReady"
    with (
        ThreadPoolExecutor(1) as pool,
        Client(node_route.NodeRoute(cluster, cluster.agents("node-a")[0], 30)) as client,
    ):
        informer = client.informer()
        event = pool.submit(next, iter(informer))
        assert wait_for(lambda: informer.error).cause is ClusterCause.NODE_DOWN
        fleet.api.nodes["node-a"].status = "Ready"
        assert event.result().pod.name == "trainer"
    assert caplog.text.count("waiting for podresources-agent on node-a: the node is NotReady") == 1


def test_a_watch_notices_a_tunnel_that_breaks_or_goes_silent(fleet, monkeypatch):
    monkeypatch.setattr(node_route, "PING_MILLIS", 500)
    with Client(node="node-a") as client:
        for fault in (fleet.api.break_tunnels, lambda: setattr(fleet.api, "drops_bytes", True)):
            events = client.watch(send_initial_events=True)
            assert next(events).initial_events_end
            fault()
            with pytest.raises(ClusterError, match="the connection to the agent"):
                next(events)


def test_a_watch_that_is_left_ends_on_the_daemon_too(fleet):
    with Client(node="node-a") as client:
        for _ in range(2):
            events = client.watch(send_initial_events=True)
            next(events)
            [stream] = client._streams
            events.close()
            assert stream.cancelled()
    assert tunnels_opened(fleet) == 1


def test_the_asyncio_client(fleet):
    async def main():
        async with AsyncClient(node="node-b") as client:
            assert [reply.node_name for reply in await asyncio.gather(client.status(), client.status())] == [
                "node-b"
            ] * 2
            assert tunnels_opened(fleet) == 1
            events = aiter(client.informer())
            assert (await anext(events)).pod.name == "first"
            fleet.api.break_tunnels()
            fleet.run("node-b", pod("second", gpus=[1]))
            assert (await anext(events)).pod.name == "second"
            rest = asyncio.ensure_future(anext(events, None))
            with pytest.raises(NotFoundError):
                await client.get("default", "missing")
        assert await rest is None
        fleet.agent_pod("node-c").ports = fleet.agent_pod("node-a").ports
        async with AsyncClient(node="node-c") as client:
            with pytest.raises(ClusterError, match="on another node, node-a"):
                await client.list()

    fleet.run("node-b", pod("first", gpus=[0]))
    asyncio.run(main())
    wait_for(lambda: not fleet.api.tunnels)


def test_a_closed_client_leaves_no_thread_and_opens_nothing(fleet):
    before = set(threading.enumerate())
    with Client(node="node-a") as client:
        client.status()
    wait_for(lambda: not [t for t in set(threading.enumerate()) - before if t.name == "podresources-cluster"])
    with pytest.raises(UnavailableError, match="closed"):
        client.status()
    assert tunnels_opened(fleet) == 1


def test_the_example_in_the_manual(fleet, capsys):
    fleet.run("node-c", pod("trainer"))
    examples = blocks("docs/client.md", "python")
    [example] = [each for each in examples if "node=" in each]
    exec(example.replace("gpu-17", "node-c"))
    assert capsys.readouterr().out == "['trainer']\n"


def test_a_client_takes_a_socket_or_a_node(root):
    with pytest.raises(ValueError, match="not both"):
        Client(root / "a.sock", node="node-a")
    with pytest.raises(ValueError, match="need a node"):
        AsyncClient(context="test")
