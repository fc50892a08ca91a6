"""Adds up what is not free, whether or not its holder is published."""

from collections import Counter
from collections.abc import Iterable

from podresources_agent.model.capacity import Held
from podresources_agent.model.dra import DraKey, HeldByClaim
from podresources_agent.model.pods import Allocation, Claim, ListedPod, Memory, PodName, union
from podresources_agent.tracking.records import Record, Records

_NOTHING = Held()
# These are bytes of memory, by type and NUMA nodes.
_Sizes = Counter[tuple[str, tuple[int, ...]]]


class HeldTotal:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._by_name: dict[PodName, Held] = {}
        self._unnamed: list[Held] = []
        self._total = _NOTHING

    def update(self, judged: Iterable[Record], is_complete: bool) -> Held:
        """Return the same object for as long as no pod's share changes."""
        previous, self._unnamed = self._unnamed, self._of_unnamed(is_complete)
        has_changed = previous != self._unnamed
        for record in judged:
            share = self._of_record(record)
            has_changed |= share != self._by_name.pop(record.name, _NOTHING)
            if share != _NOTHING:
                self._by_name[record.name] = share
        if has_changed:
            shares = [*self._by_name.values(), *self._unnamed]
            memory = _blocks(_sizes([block for share in shares for block in share.memory]))
            claims = _NOTHING.claims.union(*[share.claims for share in shares if share.claims])
            self._total = Held(union([share.items for share in shares]), memory, claims)
        return self._total

    def _of_record(self, record: Record) -> Held:
        published, listed = record.state.published, record.unfinished
        if (pod := listed or published) is None:
            return _NOTHING
        items, memory = pod.items, pod.pinned_memory
        claims = [claim for each in (listed, published) if each for c in each.containers for claim in c.claims]
        if published:  # Until a change is believed, the pod holds both what it had and what it is listed with.
            items = published.items if items <= published.items else items | published.items
            if published.memory and not pod.memory:
                memory = published.memory  # Kubelet 1.36 lists a pod's shared memory once for each container in it.
            elif memory != published.pinned_memory:
                memory = _blocks(_sizes(memory) | _sizes(published.pinned_memory))
            allocation = self._records.sightings.evidence.checkpoints.allocations.get(published.uid)
            # Only the checkpoint has the claims that no listed container names.
            claims += allocation.claims if allocation else ()
            memory += allocation.init_memory(published) if allocation else ()
        return Held(items, memory, _by_claim(claims))

    def _of_unnamed(self, is_complete: bool) -> list[Held]:
        """What the checkpoints give to UIDs that could belong to a pod that we cannot name yet."""
        records, sightings = self._records, self._records.sightings
        unidentified = [r.unfinished for r in records.unsettled.values() if r.unfinished and not r.published_uid]
        if is_complete and not unidentified:
            return []
        shares, listed_items = [], union([pod.items for pod in unidentified])
        for uid, allocation in sightings.evidence.checkpoints.allocations.items():
            sighting = sightings[uid]
            record = records[sighting.name] if sighting.name else None
            if sighting.ended or (record and record.published_uid == uid):
                continue
            if sighting.cgroup or (allocation.items & listed_items and any(map(allocation.shared_with, unidentified))):
                # A UID without a name may be one of the listed pods, whose memory is counted already.
                is_counted = not record or record.unfinished or record.state.published
                memory = _unlisted_memory(allocation, unidentified) if is_counted else allocation.pinned_memory
                shares.append(Held(allocation.items, memory, _by_claim(allocation.claims)))
        return shares


def _unlisted_memory(allocation: Allocation, listed: Iterable[ListedPod]) -> tuple[Memory, ...]:
    """Kubelet 1.36 does not list the part of a pod's memory that no container has."""
    if not allocation.memory or any(pod.memory for pod in listed):
        return ()
    return _blocks(_sizes(allocation.memory) - _sizes(block for each in allocation.containers for block in each.memory))


def _by_claim(claims: Iterable[Claim]) -> frozenset[HeldByClaim]:
    return frozenset(
        (claim.key, key)
        for claim in claims
        for key in (*(each.key for each in claim.devices), *(DraKey(each, "", "") for each in claim.unnamed_drivers))
    )


def _sizes(blocks: Iterable[Memory]) -> _Sizes:
    sizes = _Sizes()
    for block in blocks:
        sizes[block.type, block.numa_nodes] += block.size_bytes
    return sizes


def _blocks(sizes: _Sizes) -> tuple[Memory, ...]:
    return tuple(Memory(kind, size, nodes) for (kind, nodes), size in sorted(sizes.items()))
