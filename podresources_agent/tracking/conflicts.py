"""Each CPU and device has one holder, even when kubelet names two."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from podresources_agent.model.devices import Devices
from podresources_agent.model.pods import POD_LEVEL, Assignment, Conflict, Item, PodName, Rival, TrackedPod
from podresources_agent.tracking.records import Record, Records
from podresources_agent.tracking.states import PENDING, PodState


def defer_acquisitions(now: float, records: Records, moves: dict[Record, PodState]) -> None:
    """Hold back each move that would give a pod another pod's CPU or device, until the conflict has lasted."""
    ledger = records.published
    for record, state in moves.items():
        ledger.put(record.name, state.items)
    if not ledger.contested:
        return

    def must_wait(record: Record, contending: PodState) -> bool:
        # A holder that is itself in doubt may be about to let go.
        holders = (records[name] for name in ledger.holders(contending.contested) if name != record.name)
        return now < (contending.deadline or 0) or any(
            moves.get(other, other.state).phase in PENDING and not other.state.items.isdisjoint(contending.contested)
            for other in holders
        )

    # A pod that is held back keeps its old items, which can hold back another pod. Those items count as at stake from
    # the first round. Otherwise a wait would begin again whenever a read found the conflict in another round.
    at_stake = ledger.contested.union(*(record.state.items - state.items for record, state in moves.items()))
    while ledger.contested:
        deferred = {}
        for record, state in moves.items():
            if (state.items & ledger.contested) - record.state.items:
                contending = record.state.contending(state, (state.items & at_stake) - record.state.items, now)
                if must_wait(record, contending):
                    deferred[record] = contending
        if not deferred:
            return
        moves.update(deferred)
        for record in deferred:
            ledger.put(record.name, record.state.items)


def settle(records: Records, served: Mapping[PodName, TrackedPod]) -> dict[PodName, TrackedPod]:
    """Leave each contested item with the holder that the node's files confirm, and return all contestants, flagged.

    Where the files favour nobody, the pod that is already served with it keeps it. Failing that, nobody gets it.
    """
    ledger, evidence = records.published, records.sightings.evidence
    pods = {name: pod for name in ledger.holders(ledger.contested) if (pod := records[name].state.published)}

    def rank(name: PodName, item: Item) -> tuple[bool, ...]:
        uid = pods[name].uid
        cgroup, is_recorded = (evidence.cgroups or {}).get(uid), item in evidence.checkpoints.items_of(uid)
        return (
            bool(uid),
            # A checkpoint that can no longer be read may name a pod that has ended since.
            is_recorded and evidence.checkpoints.is_current_for(item),
            cgroup is not None and cgroup.has_processes,
            is_recorded,
            name in served and item in served[name].items,
        )

    lost: dict[PodName, set[Item]] = {}
    shared: dict[PodName, dict[PodName, set[Item]]] = {name: {} for name in pods}
    for item in ledger.contested:
        ranks = {name: rank(name, item) for name in ledger.holders([item])}
        best, second = sorted(ranks.values(), reverse=True)[:2]
        for name in ranks:
            if ranks[name] < best or best == second:
                lost.setdefault(name, set()).add(item)
            for other in ranks.keys() - {name}:
                shared[name].setdefault(other, set()).add(item)

    def flagged(name: PodName, pod: TrackedPod) -> TrackedPod:
        rivals = (Rival(*other, pods[other].uid, *_among(pod, items)) for other, items in sorted(shared[name].items()))
        return replace(_withhold(pod, frozenset(lost[name])) if name in lost else pod, rivals=tuple(rivals))

    return {name: flagged(name, pod) for name, pod in pods.items()}


def _among(pod: TrackedPod, items: Collection[Item]) -> tuple[tuple[int, ...], Devices]:
    devices = Devices.merged(group for c in pod.all_containers for group in c.devices.among(items).groups)
    return tuple(sorted(item for item in items if isinstance(item, int))), devices


def _withhold(pod: TrackedPod, items: frozenset[Item]) -> TrackedPod:
    unlisted = (container.without(items) for container in pod.unlisted_containers)
    withheld = (
        Assignment(each.name, tuple(cpu for cpu in each.cpu_ids if cpu in items), each.devices.among(items))
        for each in (Assignment(POD_LEVEL, pod.cpu_ids), *pod.all_containers)
    )
    return replace(
        pod,
        containers=tuple(container.without(items) for container in pod.containers),
        unlisted_containers=tuple(container for container in unlisted if container.items),
        cpu_ids=tuple(cpu for cpu in pod.cpu_ids if cpu not in items),
        conflict=Conflict(*_among(pod, items), tuple(each for each in withheld if each.items)),
    )
