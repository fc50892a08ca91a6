"""Holds a prediction against what kubelet did."""

from podresources_agent.api import agent_pb2 as pb

Reply = pb.FitResponse


def compare(reply, case, has_pod_managers=False):
    """What kind of case it was. Raises AssertionError if the prediction was wrong."""
    reason, placed = case["outcome"]["reason"], case["outcome"]["placed"]
    if reply.verdict == Reply.CANNOT_TELL:
        return "cannot tell"
    if reason.startswith("OutOf") and reply.verdict == Reply.ADMITTED:
        # Just after kubelet starts, the Node's status can still lack the devices, which only the API server shows.
        assert (
            reason.removeprefix("OutOf") in reply.room.unchecked_totals or "capacity: 0" in case["outcome"]["message"]
        )
        return "failed a check that is said to be left out"
    if reason:
        assert reply.verdict == Reply.REJECTED
        assert reply.kubelet_reason in (reason, "")
        assert reply.conflicting_resources
        return "no room" if reply.lacks_room else "rejected"

    assert reply.verdict == Reply.ADMITTED
    spec = case["spec"]
    assert [c.name for c in reply.containers] == [c["name"] for c in spec["initContainers"] + spec["containers"]]
    whole = pb.ContainerFit(
        resources=reply.pod_resources, numa_nodes=[n for r in reply.pod_resources for n in r.numa_nodes]
    )
    _compare_container(whole, placed.get("", {}), has_run=False)
    for container in reply.containers:
        actual = placed.get(container.name, {})
        if has_pod_managers and reply.scope == "pod":
            # Kubelet gives such a pod its devices only once it starts, and records the shared rest for each container.
            own = [each for each in container.resources if "/" not in each.resource_name]
            container = pb.ContainerFit(resources=own, numa_nodes=container.numa_nodes)
            shared = {each.resource_name for each in reply.pod_resources} - {each.resource_name for each in own}
            actual = {name: nodes for name, nodes in actual.items() if name not in shared}
        _compare_container(container, actual, "volumes" not in spec)
    return "admitted, some nodes by chance" if any(c.chance_numa_nodes for c in reply.containers) else "admitted"


def _compare_container(container, placed, has_run):
    """`placed` has the nodes of each CPU, block of memory and device, by resource."""
    predicted = {each.resource_name: each for each in container.resources}
    if has_run and container.name.startswith("init"):
        # Kubelet may have freed its memory before we looked.
        predicted = {name: each for name, each in predicted.items() if name in placed or name == "cpu" or "/" in name}
    assert predicted.keys() == placed.keys()
    for name, each in predicted.items():
        certain, possible = set(each.numa_nodes), {*each.numa_nodes, *each.chance_numa_nodes}
        actual = {node for nodes in placed[name] for node in nodes}
        if "/" in name and any(len(nodes) > 1 for nodes in placed[name]):
            assert possible
            assert possible <= actual  # A device on several nodes is local to whichever were chosen.
        else:
            assert certain <= actual <= possible, name
        if name == "cpu" or "/" in name:
            assert each.amount == len(placed[name])
    assert set(container.numa_nodes) >= {node for each in container.resources for node in each.numa_nodes}


def compare_room(case, rooms, gain):
    """What was compared. `rooms` has the least and the most, before the pods were removed and after."""
    kinds = []
    for (least, most), filled in zip(rooms, case["filled"], strict=True):
        assert least <= filled <= most, (rooms, case["filled"], case["spec"], case["removed"])
        kinds.append("range" if least < most else "count" if least else "count of 0")
    if case["removed"]:
        assert case["filled"][1] >= rooms[0][0] + gain > rooms[0][0], (rooms, gain, case["filled"])
        kinds.append("remedy" if len(case["removed"]) == 1 else "remedy of several pods")
    return kinds
