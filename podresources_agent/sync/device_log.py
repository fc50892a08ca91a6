"""Logs the devices that leave kubelet's allocatable list or return to it, and the pods that linger on theirs."""

from collections.abc import Collection
from heapq import nsmallest

from podresources_agent.logs import log
from podresources_agent.model.allotments import Lingerer
from podresources_agent.model.devices import Devices
from podresources_agent.model.node_state import NodeState

_MOST_IDS = 8


def log_device_changes(before: NodeState, after: NodeState) -> None:
    old, new = before.unallocatable_devices, after.unallocatable_devices
    if old == new or after.allocatable is None:
        return
    for resource in sorted(old.counts() | new.counts()):
        were, are = _ids(old, resource), _ids(new, resource)
        if left := are - were:
            log.warning("%s %s became unallocatable: unhealthy, or withdrawn by the plugin", resource, _abridged(left))
        # A device can also have been forgotten to make room.
        if back := (gone := were - are) and gone & _ids(after.allocatable.devices, resource):
            log.info("%s %s became allocatable again", resource, _abridged(back))


def log_lingering(before: Collection[Lingerer], after: Collection[Lingerer], node: str) -> None:
    for each in (each for each in (*before, *after) if (each in before) != (each in after)):
        ids: dict[str, set[str]] = {}
        for _, allotment in each.allotments:
            ids.setdefault(allotment.resource_name, set()).update(allotment.shown_ids)
        held = "; ".join(f"{resource} {_abridged(of_resource)}" for resource, of_resource in sorted(ids.items()))
        held = held.strip() or "the pod's resources"
        fields = {"node": node, "namespace": each.pod.namespace, "pod": each.pod.name, "uid": each.uid}
        if each in after:
            text = "%s (uid %s) lingers: kubelet has released %s, but the pod's processes still run"
            log.warning(text, each.pod, each.uid, held, extra={"fields": {"event": "lingering", **fields}})
        else:
            text = "%s (uid %s) no longer lingers on %s"
            log.info(text, each.pod, each.uid, held, extra={"fields": {"event": "lingering-ended", **fields}})


def _ids(devices: Devices, resource: str) -> set[str]:
    return set[str]().union(*(group.ids for group in devices.groups if group.resource_name == resource))


def _abridged(ids: set[str]) -> str:
    return ", ".join(nsmallest(_MOST_IDS, ids)) + (f" and {len(ids) - _MOST_IDS} more" if len(ids) > _MOST_IDS else "")
