"""Logs each change of an exclusive assignment in one line, and every event about a pod when debugging."""

from typing import NamedTuple

from podresources_agent.history.records import Change, PodRecord
from podresources_agent.logs import log
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.pods import RivalRoute
from podresources_agent.store.events import Action, Event
from podresources_agent.store.store import Snapshot

# A pod can have thousands of IDs, and log pipelines split or drop long lines.
_MOST_IDS_IN_TEXT, _MOST_IDS_IN_FIELDS = 8, 64


class _Held(NamedTuple):
    text: str
    fields: dict[str, object]


def log_event(event: Event, before: Snapshot) -> None:
    if (pod := event.pod) is None:
        return
    reason = f" ({event.reason.name})" if event.reason else ""
    log.debug("%d %s %s uid=%s%s", event.version, event.action.name, pod.key, pod.uid, reason)
    if event.action is Action.ADDED and not pod.uid:
        log.warning(
            "%s is served without a UID, because the node's cgroups, log directories and checkpoints do not identify "
            "the pod",
            pod.key,
        )
    if event.action is Action.ADDED and pod.conflict:
        log.warning("kubelet lists %s with CPUs or devices that it also lists for another pod", pod.key)
    if pod.rivals and event.action is not Action.DELETED:
        known = {rival.uid for rival in before.pods[pod.key].rivals} if pod.key in before.pods else set()
        for rival in (each for each in pod.rivals if each.route is not RivalRoute.KUBELET and each.uid not in known):
            ids = [*(name for _, name in rival.devices.keys()), *(each.key.id for each in rival.claim_devices)]
            names = [f"cpu {format_cpu_list(rival.cpu_ids)}"] * bool(rival.cpu_ids) + sorted(ids)[:_MOST_IDS_IN_TEXT]
            log.warning(
                "%s was given CPUs or devices that %s/%s also has: %s",
                pod.key,
                rival.namespace,
                rival.name,
                ", ".join(names),
            )


def log_change(change: Change, node: str) -> None:
    pod, had, has = change.after or change.before, _held(change.before), _held(change.after)
    if not (pod and (had.text or has.text)):
        return
    if not change.after:
        event, text, fields = "released", f"released {had.text}", had.fields
    elif change.before:
        event, text = "changed", f"now holds {has.text or 'nothing'} instead of {had.text or 'nothing'}"
        fields = has.fields | {"previous": had.fields}
    elif change.is_first_sight:
        event, text, fields = "found", f"already holds {has.text}", has.fields
    else:
        event, text, fields = "acquired", f"holds {has.text}", has.fields
    names = {"event": event, "node": node, "namespace": pod.name.namespace, "pod": pod.name.name, "uid": pod.uid}
    fields = names | fields | {"labels": dict(pod.labels or ())}
    log.info("%s (uid %s) %s", pod.name, pod.uid or "unknown", text, extra={"fields": fields})


def _held(pod: PodRecord | None) -> _Held:
    cpu_ids, ids = list[int](), dict[str, list[str]]()
    for allotment in (each.allotment for each in (pod.holdings if pod else ()) if each.is_counted):
        cpu_ids += allotment.cpu_ids
        if allotment.ids:
            ids.setdefault(allotment.resource_name, []).extend(allotment.ids)
    parts, devices = [f"cpu {format_cpu_list(sorted(cpu_ids))}"] if cpu_ids else [], []
    for resource, each in sorted(ids.items()):
        each.sort()
        rest = len(each) - _MOST_IDS_IN_TEXT
        parts.append(f"{resource} {','.join(each[:_MOST_IDS_IN_TEXT])}" + (f" and {rest} more" if rest > 0 else ""))
        devices.append({"resource": resource, "count": len(each), "ids": each[:_MOST_IDS_IN_FIELDS]})
    for block in pod.memory if pod else ():
        parts.append(f"{block.type} {block.size_bytes} bytes on NUMA {format_cpu_list(block.numa_nodes)}")
    return _Held("; ".join(parts), {"cpus": sorted(cpu_ids), "devices": devices})
