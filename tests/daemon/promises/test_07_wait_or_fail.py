"""Promise 7: a call that waits for a pending pod either gets it or fails. It never answers without the pod."""

from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import count

from grpc import StatusCode

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.model.methods import LIST
from podresources_agent.simulator.kubelet import list_reply
from tests.support.pods import pod
from tests.support.waiting import TIMEOUT, error_of

SPEC = pb.PodSpec(containers=[{"name": "main"}])


def waiting_calls(agent, each):
    stub = agent.stub
    return {
        "List": partial(agent.list, consistent=True),
        "Get by name": partial(agent.get, each.name, consistent=True),
        "Get by UID": partial(agent.get, uid=each.uid, consistent=True),
        "Fit": partial(stub.Fit, pb.FitRequest(spec=SPEC), timeout=TIMEOUT),
        "GetHolders": partial(stub.GetHolders, pb.GetHoldersRequest(thing="GPU-0"), timeout=TIMEOUT),
        "ExplainRejection": partial(stub.ExplainRejection, pb.ExplainRejectionRequest(name="x"), timeout=TIMEOUT),
    }


def test_every_such_call_fails_and_names_a_pod_that_never_settles(node, start):
    restless, steady, reads = pod("restless", gpus=[0]), pod("steady", namespace="other"), count(1)
    node.run(restless)
    node.run(steady)
    agent = start(admission_timeout="100ms")
    node.kubelet.answers[LIST] = lambda request: list_reply([steady, pod("restless", gpus=[next(reads)])])

    calls = waiting_calls(agent, restless)
    with ThreadPoolExecutor(len(calls)) as pool:
        errors = dict(zip(calls, pool.map(error_of, calls.values()), strict=True))
    outcomes = {name: (error.code(), "default/restless" in error.details()) for name, error in errors.items()}
    assert outcomes == dict.fromkeys(calls, (StatusCode.UNAVAILABLE, True))
    assert agent.get(uid=steady.uid, consistent=True).name == "steady"


def test_the_wait_covers_the_time_that_kubelet_takes_to_release_a_finished_pods_cpus(node, start):
    job = pod("job", cpus=[2])
    node.run(pod("running"))
    node.run(job)
    node.cgroups.remove(job)
    agent = start(admission_timeout="50ms")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(agent.uids, consistent=True)
        # The limit for any other pod is 1.1 s.
        assert not wait([read], timeout=1.4).done
        node.list(pod("job"))
        agent.read_kubelet()
        assert list(read.result()) == ["default/running"]


def test_a_wait_ends_with_the_read_that_settles_the_pod_even_if_no_other_follows(node, start):
    """Another client's request makes that read begin before the first caller has woken from its own."""
    agent = start(admission_timeout="1ms", poll_interval="1h", file_events="false")
    usual, requests = node.kubelet.answers[LIST], []

    def answer(request):
        if not requests:
            requests.append(agent.stub.List.future(pb.ListRequest(consistent=True, namespace="other")))
        agent.status()  # This round trip lets the other request arrive, and the pod's millisecond pass.
        return usual(request)

    node.list(pod("a"))
    node.kubelet.answers[LIST] = answer
    assert agent.uids(consistent=True) == {"default/a": ""}
