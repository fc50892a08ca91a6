"""Holds the node's ResourceSlices as the API server last reported them, and puts their pools together."""

import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from podresources_agent.model.causes import CauseType
from podresources_agent.model.dra import CounterKey, DraKey, Inventory, Pools, SliceDevice
from podresources_agent.model.json_fields import expect, find, get, require
from podresources_agent.model.quantity import parse_field, parse_millis
from podresources_agent.model.text import printable
from podresources_agent.sources.apiserver.attributes import AttributeMap

DRA_APIS = tuple(f"/apis/resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1"))
# The scheduler ignores a taint with any other effect.
_EFFECTS = ("NoSchedule", "NoExecute")


class _Slice(NamedTuple):
    name: str
    # In a malformed slice, these three are empty or None where they cannot be read.
    driver: str
    pool: str
    generation: int | None
    slice_count: int
    devices: dict[DraKey, SliceDevice]
    counters: dict[CounterKey, int]
    fault: str = ""


class SliceTable:
    kind, plural = "ResourceSlice", "ResourceSlices"
    paths = tuple(f"{api}/resourceslices" for api in DRA_APIS)

    def __init__(self, attributes: AttributeMap) -> None:
        self._attributes = attributes
        self._slices: dict[str, _Slice] = {}
        self._pools: Pools | None = None

    def replace(self, items: Iterable[object]) -> None:
        slices = {each.name: each for each in map(self._parse, items)}
        if slices != self._slices:
            self._slices, self._pools = slices, None

    def put(self, item: object) -> None:
        parsed = self._parse(item)
        if parsed != self._slices.get(parsed.name):
            self._slices[parsed.name], self._pools = parsed, None

    def remove(self, item: object) -> None:
        if self._slices.pop(find(item, str, "metadata", "name"), None):
            self._pools = None

    def view(self, problem: str | None, cause_type: CauseType) -> Inventory:
        return Inventory(self.pools(), problem, cause_type)

    def pools(self) -> Pools:
        """Returns the same object for as long as no slice changes."""
        if self._pools is None:
            self._pools = _assemble([self._slices[name] for name in sorted(self._slices)])
        return self._pools

    def _parse(self, item: object) -> _Slice:
        name, spec = find(item, str, "metadata", "name"), find(item, dict, "spec")
        driver, pool, generation = "", "", None
        try:
            driver, pool = name_field(spec, "driver"), name_field(get(spec, "pool", dict), "name")
            generation, count = (get(spec["pool"], key, int) for key in ("generation", "resourceSliceCount"))
            if count < 1:
                raise ValueError("resourceSliceCount is missing")
            entries = get(spec, "devices", list)
            devices = {DraKey(driver, pool, name_field(d, "name")): self._device(driver, pool, d) for d in entries}
            if len(devices) < len(entries):
                raise ValueError("two devices have the same name")
            counters = dict(_counters(driver, pool, get(spec, "sharedCounters", list), "name"))
        except ValueError as error:
            return _Slice(name, driver, pool, generation, 0, {}, {}, str(error))
        return _Slice(name, driver, pool, generation, count, devices, counters)

    def _device(self, driver: str, pool: str, entry: object) -> SliceDevice:
        fields = get(entry, "basic", dict) or entry  # Only v1beta1 has this wrapper.
        taints = (taint for taint in get(fields, "taints", list) if get(taint, "effect", str) in _EFFECTS)
        attributes, draws = get(fields, "attributes", dict), get(fields, "consumesCounters", list)
        allows_sharing = get(fields, "allowMultipleAllocations", bool)
        return SliceDevice(
            self._attributes.traits(driver, attributes),
            tuple(sorted(map(_taint, taints))),
            allows_sharing=allows_sharing,
            binds_late=bool(get(fields, "bindingConditions", list)),
            consumes=tuple(_counters(driver, pool, draws, "counterSet")),
            compatibility=tuple((name_field(each, "counterSet"), _groups(each)) for each in draws),
            capacity=tuple(_amounts(get(fields, "capacity", dict), "a capacity")) if allows_sharing else (),
            kind=sys.intern(find(attributes, str, "type", "string")),
        )


def _assemble(slices: list[_Slice]) -> Pools:
    by_pool: dict[tuple[str, str], list[_Slice]] = {}
    for each in slices:
        if each.generation is not None:
            by_pool.setdefault((each.driver, each.pool), []).append(each)
    # A malformed slice costs only its own devices, so it counts for each pool that it may belong to.
    unplaced = [each for each in slices if each.generation is None]
    malformed, incomplete = list(unplaced), set()
    devices: dict[DraKey, SliceDevice] = {}
    counters: dict[CounterKey, int] = {}
    for (driver, pool), members in by_pool.items():
        generation = max(each.generation or 0 for each in members)
        current = [each for each in members if each.generation == generation]
        own = {key: device for each in current for key, device in each.devices.items()}
        spare = sum(each.driver in ("", driver) and each.pool in ("", pool) for each in unplaced)
        is_whole = all(len(current) <= each.slice_count <= len(current) + spare for each in current if not each.fault)
        if not is_whole or len(own) < sum(len(each.devices) for each in current):
            incomplete.add((driver, pool))
        devices |= own
        counters.update(pair for each in current for pair in each.counters.items())
        malformed += [each for each in current if each.fault]
    for key, device in devices.items():
        if known := [
            (counter.name, amount / counters[counter]) for counter, amount in device.consumes if counters.get(counter)
        ]:
            devices[key] = device._replace(fractions=tuple(known))
    return Pools(devices, counters, frozenset(incomplete), tuple((s.name, s.driver, s.fault) for s in malformed))


def _counters(driver: str, pool: str, sets: list[object], name_key: str) -> Iterator[tuple[CounterKey, int]]:
    for each in sets:
        set_name = name_field(each, name_key)
        for name, amount in _amounts(get(each, "counters", dict), "a counter"):
            yield CounterKey(driver, pool, set_name, name), amount


def _amounts(named: dict[str, object], what: str) -> Iterator[tuple[str, int]]:
    for name, each in named.items():
        amount = parse_field(each.get("value") if isinstance(each, dict) else None, parse_millis, what)
        yield sys.intern(name.rpartition("/")[2]), amount


def _groups(draw: object) -> frozenset[str]:
    return frozenset(expect(each, str, "compatibilityGroups") for each in get(draw, "compatibilityGroups", list))


def _taint(taint: object) -> str:
    value = get(taint, "value", str)
    return printable(f"{require(taint, 'key')}{'=' if value else ''}{value}:{get(taint, 'effect', str)}")


def name_field(parent: object, key: str) -> str:
    if not (name := require(parent, key)).isprintable():
        raise ValueError(f"{key} has an unexpected form")
    return sys.intern(name)
