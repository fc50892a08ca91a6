"""Holds a prediction against what kubelet did."""

from collections import Counter

from podresources_agent.api import agent_pb2 as pb

Reply = pb.FitResponse


def compare(reply, case):
    """What kind of case it was. Raises AssertionError if the prediction was wrong."""
    reason, placed = case["outcome"]["reason"], case["outcome"]["placed"]
    if reply.verdict == Reply.CANNOT_TELL:
        return "cannot tell"
    if reason.startswith("OutOf"):
        # Kubelet adds up the requests only after the managers have agreed.
        assert reply.verdict == Reply.ADMITTED
        return "failed a check that is not evaluated"
    if reason:
        assert reply.verdict == Reply.REJECTED
        assert reply.kubelet_reason in (reason, "")
        assert reply.conflicting_resources
        return "rejected"

    assert reply.verdict == Reply.ADMITTED
    spec = case["spec"]
    assert [c.name for c in reply.containers] == [c["name"] for c in spec["initContainers"] + spec["containers"]]
    for container in reply.containers:
        _compare_container(container, placed.get(container.name, {}), "volumes" not in spec)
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


def summary(kinds):
    return ", ".join(f"{count} {kind}" for kind, count in Counter(kinds).most_common())
