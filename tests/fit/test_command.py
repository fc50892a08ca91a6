"""The command and the RPC, against the real daemon."""

import asyncio
import json
from dataclasses import replace

import grpc
import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.client import AsyncClient, Client, InvalidArgumentError
from podresources_agent.fit.spec import parse_spec
from podresources_agent.model.devices import Device
from podresources_agent.model.methods import GET_ALLOCATABLE, LIST
from podresources_agent.server.fit import judge
from podresources_agent.simulator.sysfs import two_socket_machine
from podresources_agent.store.store import Snapshot
from tests.fit.machines import GPU, devices, spec, topology, wants
from tests.fit.machines import node as machine
from tests.support.agent import run_command
from tests.support.kubelet import failing
from tests.support.pods import gpu, pod
from tests.support.recording import frames
from tests.support.waiting import wait_for

Reply = pb.FitResponse
SPLIT = """
apiVersion: v1
kind: Pod
metadata:
  name: split
spec:
  containers:
  - name: two
    resources:
      limits: {example.com/gpu: 2}
  - name: one
    resources:
      limits: {example.com/gpu: 1}
"""


def manifest(name, *containers, **metadata):
    return json.dumps({"kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec(*containers)})


def fit(agent, text, *arguments):
    done = run_command("fit", "-f", "-", "--socket", agent.socket, *arguments, input=text, env={"COLUMNS": "200"})
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def node(make_node):
    node = make_node()
    node.install(two_socket_machine(), [gpu(number) for number in range(4)])
    return node


def test_a_pod_that_the_recorded_kubelet_rejected(recorded, start, tmp_path):
    for frame in frames("cgroup-v1-pod-scope"):
        recorded.play(frame)
        if "default/pair" in frame.get("expect", {}):
            break
    agent = start()
    assert list(agent.uids()) == ["default/pair"]
    (tmp_path / "pod.yaml").write_text(SPLIT)
    done = run_command("fit", "-f", tmp_path / "pod.yaml", "--socket", agent.socket, "-o", "json")
    (answer,) = json.loads(done.stdout)["pods"]
    assert (done.returncode, answer["verdict"], answer["conflicting_resources"]) == (1, "REJECTED", [GPU])
    assert answer["explanation"].startswith(f"the pod wants 3 {GPU} on one NUMA node: NUMA 0 has 2 of the 3 {GPU}")
    assert fit(agent, SPLIT, "--scope", "container")[0] == 0


def test_the_report_and_the_exit_status(node, agent):
    node.run(pod("trainer", gpus=[2, 3]))
    fits, clashes = manifest("fits", wants(2, gpu=1), wants(4), uid="u"), manifest("clashes\x1b[2J", wants(4, gpu=1))
    unknown = manifest("unknown", wants(limits={"example.com/tpu": 1}))
    assert fit(agent, fits + clashes + unknown) == (
        1,
        """\
Pod/fits: admitted
  CONTAINER   NUMA   GETS
  a           0      2 CPUs, 1Mi memory, 1 example.com/gpu
  b           1      4 CPUs, 1Mi memory
  This pod exists already. The answer is for a second copy, so what the existing pod holds counts as taken.
  Not considered: the node's limit on pods and other pods' requests that the agent cannot see (cpu, memory).

Pod/clashes\\x1b[2J: rejected with TopologyAffinityError
  Container a wants 4 CPUs and 1 example.com/gpu on one NUMA node: NUMA 0 has the example.com/gpu but 2 of the 4 \
CPUs; NUMA 1 has the CPUs but no example.com/gpu.
  2 free GPUs on NUMA 0 are stranded for this pod: they have too few CPUs beside them.

Pod/unknown: cannot tell
  Kubelet lists no device of example.com/tpu: the node has none, or DRA serves it and the scheduler picks the devices. \
The pod's other resources fit.
  Not considered: the node's limit on pods and other pods' requests that the agent cannot see (cpu, \
example.com/tpu, memory).

Policy single-numa-node, scope container.
""",
    )
    assert fit(agent, fits + unknown)[0] == 3
    assert fit(agent, clashes, "--policy", "best-effort")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "text", "words"),
    [
        (["-f", "absent.yaml"], "", "absent.yaml: No such file"),
        (["-f", "-"], "kind: Service", "found no Pod, and no workload with a pod template. Skipped, since it runs no"),
        (["-f", "-"], manifest("x", wants("two")), "Pod/x, in spec: containers[0].resources.limits.cpu: 'two'"),
    ],
)
def test_bad_input_needs_no_daemon(arguments, text, words, root):
    done = run_command("fit", *arguments, "--socket", root / "none.sock", input=text, cwd=root)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_the_rpc_follows_the_node(node, agent):
    client, pair = Client(agent.socket), spec(wants(memory=None, gpu=2))
    assert asyncio.run(AsyncClient(agent.socket).fit(pair)).containers[0].numa_nodes == [0]
    with pytest.raises(InvalidArgumentError, match="policy: expected one of none"):
        client.fit(pair, policy="strict")
    with pytest.raises(grpc.RpcError, match="a pod needs at least one"):
        agent.stub.Fit(pb.FitRequest())

    # A pod that is still being admitted has its devices already.
    node.admit(pod("early", gpus=[0]))
    assert client.fit(pair).containers[0].numa_nodes == [1]

    def offer(*gpus):
        node.kubelet.allocatable = replace(node.kubelet.allocatable, devices=gpus)
        wait_for(lambda: len(agent.allocatable().devices) == len(gpus))

    offer(gpu(1), gpu(2))
    assert "unhealthy" in client.fit(pair, policy="restricted").explanation
    offer(gpu(1), gpu(2), Device(GPU, "lost", (-1,)))
    assert "node that does not exist" in client.fit(pair).explanation


@pytest.mark.parametrize(("method", "source"), [(LIST, "kubelet"), (GET_ALLOCATABLE, "kubelet-allocatable")])
def test_old_knowledge_gives_no_verdict(method, source, node, start):
    agent = start()
    client = Client(agent.socket)
    assert client.fit(spec(wants(1))).verdict == Reply.ADMITTED
    node.kubelet.answers[method] = failing(grpc.StatusCode.UNKNOWN, "broken")
    if method == LIST:
        agent.wait_for_problem(source)
    # Fit asks for the allocatable resources itself, since their next poll may be far off.
    assert client.fit(spec(wants(1))).verdict == Reply.CANNOT_TELL
    assert source in agent.problems()


def test_a_long_search_keeps_giving_way_to_the_rest_of_the_daemon():
    big, crowd = machine(topology(8, 32), devices(*list(range(8)) * 8)), spec(wants(200, gpu=20), wants(40, gpu=20))

    async def count_turns():
        snapshot, request = Snapshot(1, stale=False, node=big[0]), pb.FitRequest(policy="best-effort")
        search = asyncio.create_task(judge(parse_spec(crowd), request, snapshot, big[2]))
        turns = 0
        while not search.done():
            turns += 1
            await asyncio.sleep(0)
        return turns, search.result()

    turns, reply = asyncio.run(count_turns())
    assert "too large" in reply.explanation
    assert turns > 1000
