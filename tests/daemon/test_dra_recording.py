"""The daemon against a recording of a real scheduler, kubelet and DRA drivers."""

import re
from datetime import UTC, datetime

from podresources_agent.api import agent_pb2 as pb
from tests.support.mirror import Event
from tests.support.recording import frames
from tests.support.waiting import wait_for

HEALTH_FILE = "var/lib/kubelet/dra_health_state"
NUMA_NODES = {"gpu-0": 0, "gpu-1": 0, "gpu-2": 1, "gpu-3": 1, "pci-0000-41-00-0": 0, "pci-0000-81-00-0": 1}


def play(frame, recorded, api):
    if health := frame.get("put", {}).get(HEALTH_FILE):
        # Kubelet wrote the file at the times that it has in it.
        frame["put"][HEALTH_FILE] = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", datetime.now(UTC).isoformat(), health)
    recorded.play(frame)
    for event in frame.get("api", ()):
        metadata = event["object"]["metadata"]
        if event["type"] == "DELETED":
            api.delete(metadata["name"], metadata.get("namespace"))
        elif "nodeName" in event["object"]["spec"]:
            api.put(event["object"])


def claims_of(mirror):
    pods = dict(mirror.table.pods).values()
    return [(pod, container, claim) for pod in pods for container in pod.containers for claim in container.claims]


def devices_of(mirror):
    return [device for *_, claim in claims_of(mirror) for device in claim.devices]


def steps(recorded, api, start, **settings):
    """Plays the recording. Whenever the node has settled, checks the claims against the scheduler's, and yields."""
    first, *rest = frames("dra/claims")
    play(first, recorded, api)
    agent = start(node_name="localhost", **settings)
    mirror = agent.watch()
    note, unhealthy, seen = "", set(), 0

    def held():
        claims = (claim for *_, claim in claims_of(mirror) if claim.name != "admin")
        return {claim.name: sorted(d.name for d in (*claim.devices, *claim.other_devices)) for claim in claims}

    def health():
        return {(d.name, d.health) for d in devices_of(mirror)}

    def reported():
        return {
            (name, pb.ClaimDevice.UNHEALTHY if name in unhealthy else pb.ClaimDevice.HEALTHY) for name, _ in health()
        }

    for frame in rest:
        play(frame, recorded, api)
        note = frame.get("note", note)
        if recorded.is_up:
            agent.read_kubelet()
        if "expect" not in frame:
            continue
        if change := re.fullmatch(r"(\S+) (turns unhealthy|recovers)", note):
            unhealthy ^= {change[1]}
        allocated = {
            name: sorted(device for devices in requests.values() for device in devices)
            for name, requests in frame["allocated"].items()
        }
        mirror.wait(lambda: (mirror.uids(), held(), health()) == (frame["expect"], allocated, reported()))  # noqa: B023
        agent.wait_until_stale(False)
        yield agent, mirror, note, frame["allocated"]

        story = agent.settled_story(mirror)
        if re.match("(Restart|Stop|Start) ", note):
            assert story[seen:] == [], note
        elif change:
            assert story[seen:] == [f"MODIFIED {name}" for name in holders_of(mirror, change[1])], note
        seen = len(story)
    assert mirror.uids() == {}
    # A claim can arrive after its pod. Once it is there, nothing but the pod's end takes it away.
    ends = (e for e in mirror.changes() if e.action == Event.DELETED and e.pod.containers[0].claims)
    assert {event.reason for event in ends} == {Event.POD_ENDED}


def holders_of(mirror, name):
    return sorted(pod.name for pod, _, claim in claims_of(mirror) if name in [each.name for each in claim.devices])


def test_without_the_api_server_only_devices_named_by_their_address_are_located(recorded, api, start):
    located = set()
    for _, mirror, *_ in steps(recorded, api, start):
        located.update((device.name, *device.numa_nodes) for device in devices_of(mirror))
        assert all(claim.scope == claim.CLAIM for *_, claim in claims_of(mirror))
    assert located == {(name, node) if name.startswith("pci") else (name,) for name, node in NUMA_NODES.items()}


def view(agent, mirror):
    """The free devices, their count, its caveats, and whether a container is still shown with a whole claim."""
    reply = agent.allocatable()
    return (
        {device.name for device in reply.free_dra_devices},
        sum(amounts.free for amounts in reply.total.dra_devices),
        {caveat for amounts in reply.total.dra_devices for caveat in amounts.caveats},
        any(claim.scope == claim.CLAIM for *_, claim in claims_of(mirror)),
    )


def test_with_it_free_devices_requests_and_alignment_are_right(recorded, api, start):
    verdicts = {}
    settings = {"dra_inventory": True, "pod_metadata": True, "kubeconfig": api.kubeconfig}
    for agent, mirror, note, allocated in steps(recorded, api, start, **settings):
        taken = {name for requests in allocated.values() for names in requests.values() for name in names}
        # Kubelet has deleted the slices of drivers that stay away.
        free = set() if note.startswith("Stop") else NUMA_NODES.keys() - taken
        # The node cannot tell which of two claims on one device has admin access.
        caveats = {pb.DraAmounts.ADMIN_ACCESS} if "admin access" in note else set()

        wait_for(lambda: view(agent, mirror) == (free, len(free), caveats, False), lambda: view(agent, mirror))  # noqa: B023
        for pod, container, claim in claims_of(mirror):
            assert all(device.numa_nodes == [NUMA_NODES[device.name]] for device in claim.devices)
            if pod.name == "split":
                assert [device.name for device in claim.devices] == allocated["pair"][container.name]
            verdicts[pod.name] = pod.alignment.verdict, pod.alignment.one_pcie_root
    assert verdicts["aligned"] == (pb.Alignment.ALIGNED, True)
    assert verdicts["far"] == (pb.Alignment.MISALIGNED, False)
