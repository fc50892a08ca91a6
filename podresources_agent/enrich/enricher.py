"""Describes the pods that a read touches, and the node if anything that it depends on has changed."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from podresources_agent.enrich.claims import ClaimSources, remember_claims, unlisted_claims
from podresources_agent.enrich.classes import classes_in_use, with_counts
from podresources_agent.enrich.dra_devices import DraDevices
from podresources_agent.enrich.dra_free import DraAccounts
from podresources_agent.enrich.drift import SharedPool, check_containers, without_flicker
from podresources_agent.enrich.hardware_use import HardwareInUse
from podresources_agent.enrich.lingering import Lingering
from podresources_agent.enrich.node import NodeDescriber, possible_pools
from podresources_agent.enrich.pod import PodSources, Surroundings, describe_pod
from podresources_agent.enrich.rivals import with_rivals
from podresources_agent.enrich.waits import Waits
from podresources_agent.hardware.survey import Hardware
from podresources_agent.model.allotments import UNRECORDED, Lingerer, allotments_of
from podresources_agent.model.details import PodEnforcement
from podresources_agent.model.evidence import changed_keys
from podresources_agent.model.facts import Facts, Tracking
from podresources_agent.model.node_state import NodeState
from podresources_agent.model.pods import NO_ITEMS, Pod, PodName, TrackedPod
from podresources_agent.model.policies import Policies


class Description(NamedTuple):
    # These pods may differ from the last step's. None means that the pod is gone.
    changes: dict[PodName, Pod | None]
    node: NodeState
    # Another step is due at this time, even if nothing else happens.
    deadline: float | None


@dataclass(slots=True)
class _Entry:
    tracked: TrackedPod
    sources: PodSources = PodSources()  # noqa: RUF009 (It is a tuple.)
    described: Pod | None = None


class Enricher:
    def __init__(
        self, overrides: Policies, drift_grace: float, linger_grace: float, admin_claims: Sequence[str] = ()
    ) -> None:
        self._grace = drift_grace
        self._pods: dict[PodName, _Entry] = {}
        self._names: dict[str, PodName] = {}
        # These pods have CPUs or devices. Each of their CPUs maps to what tells its holder from others.
        self._holders: dict[PodName, TrackedPod] = {}
        self._cpu_holders: dict[int, object] = {}
        # Only the pods that wait for something are in here.
        self._waits: dict[PodName, Waits] = {}
        self._class_counts = Counter[tuple[str, str | None]]()
        self._describer, self._pool = NodeDescriber(overrides), SharedPool(drift_grace)
        self._dra, self._dra_accounts = DraDevices(), DraAccounts()
        self._use, self._lingering = HardwareInUse(), Lingering(linger_grace)
        self._pending = frozenset[PodName]()
        self._around = Surroundings(claims=ClaimSources({}, admin_claims, self._dra.health))
        self._dirty: set[PodName] = set()
        self._node_inputs: object = None
        # The node has first kubelet's accounts, then also the physical devices, and last all that is published.
        self._node = self._counted = self._whole_node = NodeState()
        self._readable = (False, False)
        # This says what a pod had in an earlier run of the agent, and whether it lingered then.
        self.recall: Callable[[str], tuple[Lingerer | None, bool]] = lambda uid: (None, False)

    @property
    def hardware(self) -> Hardware:
        return self._use.hardware

    @property
    def leaving_uids(self) -> Collection[str]:
        return self._lingering.uids

    def step(self, now: float, tracking: Tracking, facts: Facts) -> Description:
        holders_changed, ended = False, list[Lingerer]()
        for name, pod in tracking.changes.items():
            holders_changed |= self._put(name, pod, ended)
        self._update_hardware(facts)
        self._dirty.update(tracking.changes, tracking.pending ^ self._pending)
        self._dirty.update(self._names[uid] for uid in facts.changed if uid in self._names)
        self._dirty.update(name for name, waits in self._waits.items() if _is_due(waits, now))
        self._pending = tracking.pending
        node_changed = self._update_node(now, tracking, facts, holders_changed)
        if self._readable != (readable := (facts.checkpoints.allocated is not None, facts.has_metadata)):
            self._readable = readable
            self._dirty.update(self._pods)

        dirty, self._dirty = self._dirty, set()
        waits = {name: self._update_sources(now, name, facts) for name in dirty}
        if dirty or node_changed or _is_due(self._pool.waits, now):
            pools = possible_pools(self._node, facts, tracking.held)
            dirty |= self._pool.judge(now, pools, self._cpu_holders, self._node.policies)
        for name in dirty & self._pods.keys():
            self._describe(name, waits[name] if name in waits else self._update_sources(now, name, facts), facts)
        self._update_lingering(now, ended, tracking, facts)

        changes: dict[PodName, Pod | None] = dict.fromkeys(tracking.changes)
        for name in dirty.union(who.pod for who in self._use.affected) & self._pods.keys():
            described = self._pods[name].described
            changes[name] = described and with_rivals(described, self._use.occupancy)
        self._use.affected.clear()
        timers = (self._describer.health.waits, self._pool.waits, *self._waits.values())
        deadlines = [self._lingering.deadline, *(each.deadline for each in timers)]
        return Description(changes, self._finish_node(tracking, facts), min(filter(None, deadlines), default=None))

    def _put(self, name: PodName, pod: TrackedPod | None, ended: list[Lingerer]) -> bool:
        """Return whether the pod has, or had, CPUs or devices. If it ends a pod, that one is added to `ended`."""
        entry, old_holder = self._pods.get(name), self._holders.pop(name, None)
        for cpu in _cpus_of(old_holder):
            # A pod that took this CPU in the same read may have been put first.
            if old_holder and self._cpu_holders[cpu] == (name, old_holder.uid):
                del self._cpu_holders[cpu]
        if entry and (pod is None or pod.uid != entry.tracked.uid):
            if self._names.get(entry.tracked.uid) == name:
                del self._names[entry.tracked.uid]
            self._class_counts -= Counter(classes_in_use(entry.described))
            self._waits.pop(name, None)
            self._dra.put(name, ())
            self._use.remove(name, entry.tracked.uid)
            if entry.described:
                claims = entry.described.all_claims
                joint = {c.name for c in claims if any(device.key in self._dra.holders for device in c.all_devices)}
                ended.append(Lingerer.of(name, entry.tracked.uid, allotments_of(entry.described), joint))
            del self._pods[name]
        if pod:
            self._pods.setdefault(name, _Entry(pod)).tracked = pod
            if pod.uid:
                self._names[pod.uid] = name
            if pod.items or pod.conflict:
                self._holders[name] = pod
                self._cpu_holders.update(dict.fromkeys(_cpus_of(pod), (name, pod.uid)))
        return old_holder is not None or name in self._holders

    def _update_hardware(self, facts: Facts) -> None:
        has_moved, claims = self._use.survey(facts, self._dra.holders), self._around.claims
        if has_moved:
            self._node_inputs = None
            self._dirty.update(name for name, each in self._pods.items() if _has_devices(each.described))
        self._dirty |= self._dra.update(facts.dra, self.hardware, has_moved=has_moved)
        old, new = claims.resource_claims, facts.resource_claims
        if old is not new and (changed := changed_keys(old, new) | (new.keys() - old.keys())):
            self._dirty |= self._dra.pods_with(changed)
            claims = claims._replace(resource_claims=facts.resource_claims)
        self._around = self._around._replace(hardware=self.hardware, claims=claims)

    def _update_lingering(self, now: float, ended: list[Lingerer], tracking: Tracking, facts: Facts) -> None:
        def recall(uid: str) -> tuple[Lingerer | None, bool]:
            (known, has_lingered), name = self.recall(uid), (facts.log_directories or {}).get(uid)
            if known:
                return known, has_lingered
            if had := facts.checkpoints.allocations.get(uid):
                tracked = TrackedPod(*(name or PodName("", uid)), had.containers, had.cpu_ids, uid=uid)
                pod = describe_pod(tracked, PodSources(unlisted_claims=had.claims, grants=had.grants), {}, self._around)
                return Lingerer.of(pod.key, uid, allotments_of(pod)), False
            return name and Lingerer(name, uid, (("", UNRECORDED),)), False

        def may_be_listed(name: PodName) -> bool:
            unidentified = tracking.pending.union(key for key, each in self._pods.items() if not each.tracked.uid)
            return not tracking.complete or (name in unidentified if name.namespace else bool(unidentified))

        self._lingering.update(now, ended, self._names, facts, recall, may_be_listed)
        self._use.set_lingering(self._lingering.lingerers)

    def _finish_node(self, tracking: Tracking, facts: Facts) -> NodeState:
        node, dra, before = self._use.add_to(self._node), None, self._whole_node
        classes = tuple([with_counts(each, self._class_counts) for each in facts.machine.class_resources])
        if inventory := facts.dra.inventory:
            api_pods = facts.api_pods if facts.dra.knows_pods else None
            sources = self._dra.offered, tracking.held.claims, api_pods, self._around.claims, self._use.dra_states
            dra = self._dra_accounts.update(inventory, *sources)
        if node is not self._counted or classes != before.class_resources or dra is not before.dra:
            self._counted, self._whole_node = node, replace(node, class_resources=classes, dra=dra)
        return self._whole_node

    def _update_node(self, now: float, tracking: Tracking, facts: Facts, holders_changed: bool) -> bool:
        health = self._describer.health
        checkpoints = replace(facts.checkpoints, allocations={}, admitted={}, allocated=None)
        # What was held before kubelet was asked matters only while a device is missing from its answer.
        report = facts.allocatable if health.withdrawn else replace(facts.allocatable, held_before=NO_ITEMS)
        inputs = (tracking.held, tracking.complete, facts.machine, report, checkpoints)
        if inputs == self._node_inputs and not holders_changed and not _is_due(health.waits, now):
            return False
        self._node_inputs, holders = inputs, self._holders.values()
        self._node = self._describer.describe(now, facts, tracking, holders, self.hardware)

        old, scope = self._around, self._node.policies.topology_manager_scope
        self._around = new = Surroundings(
            facts.machine.topology, scope, facts.machine.class_resources, health.unallocatable, old.hardware, old.claims
        )
        if (old.topology, old.scope, old.class_resources) != (new.topology, new.scope, new.class_resources):
            self._dirty.update(self._pods)
        elif changed := old.unallocatable ^ new.unallocatable:
            self._dirty.update(pod.key for pod in holders if pod.conflict or not pod.items.isdisjoint(changed))
        return True

    def _update_sources(self, now: float, name: PodName, facts: Facts) -> Waits:
        """Each source lets go of a pod before kubelet's reply does, and that is no news about the pod."""
        waits = Waits(now, self._waits.pop(name, None))
        if (entry := self._pods.get(name)) is None:
            self._pool.put(name, None, PodEnforcement(), None)
            return waits
        uid, (cgroup, api_pod, allocated, claims, shown, grants) = entry.tracked.uid, entry.sources
        if uid in facts.cgroups:
            cgroup = without_flicker(cgroup, facts.cgroups[uid], waits, self._grace)
        elif name not in self._pending:
            # Containers have not ended just because the node's cgroups cannot be read.
            known = cgroup if facts.pod_cgroups is None else PodEnforcement()
            cgroup = PodEnforcement(cgroup.qos_class, cgroup_names=known.cgroup_names, cgroups=known.cgroups)
        if facts.checkpoints.allocated is not None:
            allocated = facts.checkpoints.allocated.get(uid, allocated)
        elif uid in facts.api_pods:
            allocated = {}  # The pod's status is newer than a checkpoint that can no longer be read.
        recorded = facts.checkpoints.allocations.get(uid)
        if recorded and recorded.claims:
            claims = remember_claims(claims, recorded.claims)
        before = shown if entry.described else None
        unlisted = unlisted_claims(entry.tracked, recorded.claims if recorded else (), before, waits)
        grants = (recorded and recorded.grants) or grants
        # The API server also drops a static pod whenever its mirror pod is created again.
        api_pod = facts.api_pods.get(uid, api_pod if facts.has_metadata else None)
        entry.sources = PodSources(cgroup, api_pod, allocated, claims, unlisted, grants)
        self._pool.put(name, entry.tracked, cgroup, recorded)
        return waits

    def _describe(self, name: PodName, waits: Waits, facts: Facts) -> None:
        entry = self._pods[name]
        recorded = facts.checkpoints.allocations.get(entry.tracked.uid)
        checked = check_containers(entry.tracked, entry.sources.cgroup, recorded, self._pool, waits, self._grace)
        if waits:
            self._waits[name] = waits
        pod = describe_pod(entry.tracked, entry.sources, checked, self._around)
        if entry.described is None or pod != entry.described:
            self._class_counts.update(classes_in_use(pod))
            self._class_counts -= Counter(classes_in_use(entry.described))
            entry.described = pod
        claims = pod.all_claims
        self._dra.put(name, claims)
        unread = [each.key for each in claims if facts.dra.inventory and each.key not in facts.resource_claims]
        self._use.put(entry.described, unread)


def _is_due(waits: Waits, now: float) -> bool:
    return waits.deadline is not None and now >= waits.deadline


def _has_devices(pod: Pod | None) -> bool:
    return bool(pod and (pod.has_claims or any(each.devices for each in (*pod.all_containers, *pod.withheld))))


def _cpus_of(pod: TrackedPod | None) -> set[int]:
    return {*pod.cpu_ids, *(cpu for container in pod.all_containers for cpu in container.cpu_ids)} if pod else set()
