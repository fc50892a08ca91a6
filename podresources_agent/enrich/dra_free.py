"""Which DRA devices are free. The scheduler allocates them, so the node learns late, and does not learn everything."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping

from podresources_agent.enrich.claims import ClaimSources
from podresources_agent.model.api_pod import ApiPod
from podresources_agent.model.dra import (
    Accuracy,
    Caveat,
    CounterKey,
    DeviceState,
    DraAmounts,
    DraAvailability,
    DraKey,
    HeldByClaim,
    Inventory,
    OfferedDevice,
    Pools,
)
from podresources_agent.model.evidence import apply_changes, changed_keys

# These caveats can only make fewer devices free. The others can also make more.
_LOWERING = {Caveat.UNPREPARED_CLAIMS, Caveat.SHARED_COUNTERS}
_NO_GROUP = frozenset([""])


class _Stock:
    """What follows from the ResourceSlices alone, so that a claim that comes or goes need not work it out again."""

    def __init__(self, pools: Pools, devices: Mapping[DraKey, OfferedDevice]) -> None:
        self.pools, self.devices = pools, devices
        self.unhealthy = {key for key, device in devices.items() if device.health.is_healthy is False}
        self.shareable = {key for key, device in pools.devices.items() if device.allows_sharing}
        self.late = {key for key, device in pools.devices.items() if device.binds_late}
        self.partitions = {key: device.consumes for key, device in pools.devices.items() if device.consumes}
        self.unknown = {key for key in devices if key[:2] in pools.incomplete}
        self.unknown.update(
            key for key, needs in self.partitions.items() if any(c not in pools.counters for c, _ in needs)
        )
        self.states = dict.fromkeys(self.unknown, DeviceState.STATE_UNSPECIFIED)
        self.states.update((key, DeviceState.TAINTED) for key, device in devices.items() if device.taints)
        # Devices of these drivers may be missing. The empty name stands for any driver.
        self.lacking = {driver for driver, _ in pools.incomplete} | {driver for _, driver, _ in pools.malformed}
        # This has the devices of each driver on each NUMA node, and under None on the whole machine.
        self.groups: dict[tuple[int | None, str], set[DraKey]] = {(None, d): set() for d in self.lacking if d}
        for key, device in devices.items():
            for node in (None, *device.traits.numa_nodes):
                self.groups.setdefault((node, key.driver), set()).add(key)


class _ClaimsInUse:
    """Which claims take each offered device. Only the claims that have changed are looked at again."""

    def __init__(self, devices: Iterable[DraKey]) -> None:
        # Sets compare the inventory's own keys by identity, which is much faster than by their three strings.
        self._own_keys = {key: key for key in devices}
        self._held, self._sources = frozenset[HeldByClaim](), ClaimSources()
        self._takes: dict[str, set[DraKey]] = {}
        self.prepared: dict[str, set[DraKey]] = {}
        self.claims_of: dict[DraKey, set[str]] = {}
        self.taken_twice: set[DraKey] = set()
        # These claims have devices of these drivers that neither kubelet nor a ResourceClaim names.
        self.unnamed: dict[str, set[str]] = {}

    def follow(self, held: frozenset[HeldByClaim], sources: ClaimSources) -> None:
        old, new = self._sources.resource_claims, sources.resource_claims
        changed = changed_keys(old, new) | (new.keys() - old.keys())
        for claim, key in held ^ self._held:
            self.prepared.setdefault(claim, set()).symmetric_difference_update([key])
            changed.add(claim)
        self._held, self._sources = held, sources
        for claim in changed:
            self._update(claim, self.prepared.get(claim, set()))

    def _update(self, claim: str, prepared: set[DraKey]) -> None:
        results, drivers = self._sources.results(claim), {key.driver for key in prepared if not key.name}
        keys = prepared.union(each.key for each in results if each.key.driver in drivers)
        takes = {
            self._own_keys[k] for k in keys if k in self._own_keys and not self._sources.has_admin_access(claim, k)
        }
        for key in takes ^ self._takes.get(claim, set()):
            claims = self.claims_of.get(key, set()) ^ {claim}
            apply_changes(self.claims_of, {key: claims or None})
            (self.taken_twice.add if len(claims) > 1 else self.taken_twice.discard)(key)
        apply_changes(self._takes, {claim: takes or None})
        apply_changes(self.prepared, {claim: prepared or None})
        apply_changes(self.unnamed, {claim: None if results else drivers or None})

    def in_doubt(self, shareable: set[DraKey]) -> set[DraKey]:
        """The devices of each claim that may have admin access, since it shares a device that cannot be shared."""
        suspects = {claim for key in self.taken_twice - shareable for claim in self.claims_of[key]}
        return {key for claim in suspects if not self._sources.results(claim) for key in self._takes[claim]}


class DraAccounts:
    def __init__(self) -> None:
        self._stock, self._uses = _Stock(Pools(), {}), _ClaimsInUse(())
        self._inputs: object = None
        self._value = DraAvailability(Inventory(), {}, {}, {})

    def update(
        self,
        inventory: Inventory,
        devices: Mapping[DraKey, OfferedDevice],
        held: frozenset[HeldByClaim],
        api_pods: Mapping[str, ApiPod] | None,
        claims: ClaimSources,
        in_use: Mapping[DraKey, DeviceState],
    ) -> DraAvailability:
        """`api_pods` is None unless it is current. Pods have the hardware of the devices `in_use` by other routes.

        This returns the same object for as long as nothing changes.
        """
        if (inputs := (inventory, devices, held, api_pods, claims, in_use)) == self._inputs:
            return self._value
        self._inputs = inputs
        if self._stock.pools is not inventory.pools or self._stock.devices is not devices:
            self._stock, self._uses = _Stock(inventory.pools, devices), _ClaimsInUse(devices)
        stock, uses, states = self._stock, self._uses, dict(self._stock.states)
        uses.follow(held, claims)
        unnamed, doubtful = set[str]().union(*uses.unnamed.values()), uses.in_doubt(stock.shareable)
        taken = set(uses.claims_of) - (doubtful - uses.taken_twice)
        in_use = {key: state for key, state in in_use.items() if key in devices}
        contended = _block_partitions(stock, taken, states)
        unknown = doubtful.union(*(stock.groups.get((None, driver), ()) for driver in unnamed))
        states = dict.fromkeys(unknown, DeviceState.STATE_UNSPECIFIED) | in_use | states
        states |= dict.fromkeys(taken, DeviceState.HELD) | dict.fromkeys(taken & stock.shareable, DeviceState.SHARED)
        has_unprepared = api_pods is None or _has_unprepared_claim(api_pods.values(), uses.prepared)
        all_held = taken | {key for key in in_use if states[key] is DeviceState.HELD}

        amounts: dict[int | None, list[DraAmounts]] = {}
        for (node, driver), keys in sorted(stock.groups.items(), key=lambda group: group[0][1]):
            free = keys.difference(states)
            may_be_allocated = has_unprepared or not free.isdisjoint(stock.late)
            applies = {
                Caveat.UNPREPARED_CLAIMS: bool(free) and may_be_allocated,
                Caveat.SHARED_COUNTERS: not free.isdisjoint(contended),
                Caveat.INCOMPLETE_POOL: bool(stock.lacking & {driver, ""} or keys & stock.unknown),
                Caveat.ADMIN_ACCESS: not keys.isdisjoint(doubtful),
                Caveat.STALE_INVENTORY: bool(inventory.problem),
                Caveat.UNNAMED_DEVICES: driver in unnamed,
            }
            caveats = tuple(caveat for caveat in Caveat if applies[caveat])
            count = None if keys <= stock.unknown or driver in unnamed else len(free)
            figures = len(keys), len(keys & all_held), count, len(keys & stock.unhealthy)
            amounts.setdefault(node, []).append(DraAmounts(driver, *figures, _accuracy(caveats), caveats))
        value = DraAvailability(inventory, devices, states, {n: tuple(a) for n, a in amounts.items()})
        if value != self._value:
            self._value = value
        return self._value


def _block_partitions(stock: _Stock, taken: Collection[DraKey], states: dict[DraKey, DeviceState]) -> set[DraKey]:
    """Mark the devices that the scheduler cannot add to the taken ones. Return the free ones that cannot all be had."""
    if not stock.partitions:
        return set()
    left = Counter(stock.pools.counters)
    # All devices that draw on one counter set must have a compatibility group in common, or all must have none.
    common: dict[object, frozenset[str]] = {}
    for key, needs in stock.partitions.items():
        if key in taken:
            left.subtract(dict(needs))
            common.update((name, groups & common.get(name, groups)) for name, groups in _groups(stock, key))
    free, wanted = {}, Counter[CounterKey]()
    for key, needs in stock.partitions.items():
        if key in taken or key in states:
            continue
        is_incompatible = any(groups.isdisjoint(common.get(name, groups)) for name, groups in _groups(stock, key))
        if is_incompatible or any(amount > left[counter] for counter, amount in needs):
            states[key] = DeviceState.BLOCKED
        else:
            free[key] = needs
            wanted.update(dict(needs))
    for name, groups in (pair for key in free for pair in _groups(stock, key)):
        common[name] = groups & common.get(name, groups)
    scarce = {key for key, needs in free.items() if any(wanted[counter] > left[counter] for counter, _ in needs)}
    return scarce | {key for key in free if not all(common[name] for name, _ in _groups(stock, key))}


def _groups(stock: _Stock, key: DraKey) -> Iterator[tuple[object, frozenset[str]]]:
    """Each counter set of a device, with its compatibility groups there. The empty name stands for having none."""
    return (((*key[:2], name), groups or _NO_GROUP) for name, groups in stock.pools.devices[key].compatibility)


def _has_unprepared_claim(pods: Iterable[ApiPod], prepared: Container[str]) -> bool:
    return any(f"{pod.namespace}/{name}" not in prepared for pod in pods for name in pod.claims if not pod.finished)


def _accuracy(caveats: Collection[Caveat]) -> Accuracy:
    if not caveats:
        return Accuracy.EXACT
    return Accuracy.UPPER_BOUND if _LOWERING.issuperset(caveats) else Accuracy.ACCURACY_UNSPECIFIED
