"""Makes the model of the hardware anew when its evidence changes, which is rare."""

from collections.abc import Collection, Container, Mapping

from podresources_agent.hardware.free import PhysicalCounts
from podresources_agent.hardware.occupancy import Occupancy
from podresources_agent.hardware.survey import NO_HARDWARE, Catalog, Hardware, catalog_of
from podresources_agent.model.devices import NO_DEVICES, Devices
from podresources_agent.model.dra import DraKey, Pools
from podresources_agent.model.hardware import HardwareFiles, PhysicalDevice


class Surveyor:
    def __init__(self) -> None:
        self._devices, self._pools = NO_DEVICES, Pools()
        # These DRA devices have left the ResourceSlices.
        self._remembered: Collection[DraKey] = ()
        self.hardware = NO_HARDWARE
        # Kubelet offers this part of the catalog now. The rest is held but unhealthy, or its plugin is away.
        self.allocatable: Catalog = {}
        self.counts = PhysicalCounts(self.hardware, self.allocatable)
        self.devices: tuple[PhysicalDevice, ...] = ()

    def update(
        self,
        files: HardwareFiles,
        devices: Devices,
        pools: Pools,
        occupancy: Occupancy,
        claimed: Container[str | DraKey],
    ) -> bool:
        """Return whether earlier answers may have changed.

        When kubelet restarts, it forgets what its plugins offer and deletes the ResourceSlices. That is no news about
        the hardware, so what pods hold keeps what was last said of it.
        """
        old, catalog, slices = self.hardware, self.hardware.catalog, self.hardware.slices
        if has_new_devices := devices is not self._devices:
            self._devices, self.allocatable = devices, catalog_of(devices)
            catalog = _with_held(self.allocatable, catalog, occupancy.listed)

        def is_in_use(key: DraKey) -> bool:
            return key in claimed or old.of_claim(key).device in occupancy.devices

        has_new_pools = pools is not self._pools
        if has_new_pools or not all(map(is_in_use, self._remembered)):
            # While its pool is whole, a device that no claim has is really gone.
            whole = {key[:2] for key in pools.devices} - pools.incomplete
            gone = (key for key in slices.keys() - pools.devices.keys() if key in claimed or key[:2] not in whole)
            self._pools, self._remembered = pools, list(filter(is_in_use, gone))
            slices = {key: slices[key] for key in self._remembered} | dict(pools.devices)
        is_same = catalog == old.catalog and (slices is old.slices or slices == old.slices)
        if files is not old.files or not is_same:
            self.hardware = hardware = Hardware(files, catalog, slices)
            self.devices = tuple(map(hardware.device, sorted(hardware.listed)))
        if has_new_devices or self.hardware is not old:
            self.counts = PhysicalCounts(self.hardware, self.allocatable)
        return has_new_pools or not is_same or files.revision != old.files.revision


def _with_held(current: Catalog, earlier: Catalog, held: Mapping[tuple[str, str], int]) -> Catalog:
    """Add what pods hold but kubelet no longer offers: IDs that are unhealthy, and resources whose plugin is away."""
    away = {resource for resource, _ in held} - {resource for resource, _ in current}
    kept = {key: each for key, each in earlier.items() if key in held or key[0] in away}
    return kept | {key: each._replace(size=max(each.size, held.get(key, 0))) for key, each in current.items()}
