"""Makes the model of the hardware anew when its evidence changes, which is rare."""

from collections.abc import Collection, Container

from podresources_agent.hardware.free import PhysicalCounts
from podresources_agent.hardware.survey import NO_HARDWARE, Hardware, catalog_of
from podresources_agent.model.devices import NO_DEVICES, Devices
from podresources_agent.model.dra import DraKey, Pools
from podresources_agent.model.hardware import HardwareFiles, PhysicalDevice


class Surveyor:
    def __init__(self) -> None:
        self._devices, self._pools = NO_DEVICES, Pools()
        # These DRA devices have left the ResourceSlices.
        self._remembered: Collection[DraKey] = ()
        self.hardware = NO_HARDWARE
        self.counts = PhysicalCounts(self.hardware)
        self.devices: tuple[PhysicalDevice, ...] = ()

    def update(
        self,
        files: HardwareFiles,
        devices: Devices,
        pools: Pools,
        bases: Collection[tuple[str, str]],
        claimed: Container[DraKey],
    ) -> bool:
        """Return whether earlier answers may have changed. Pods hold the `bases`, by resource, and the `claimed`.

        When kubelet restarts, it forgets what its plugins offer and deletes the ResourceSlices. That is no news about
        the hardware, so what pods hold keeps what was last said of it.
        """
        old, catalog, slices = self.hardware, self.hardware.catalog, self.hardware.slices
        if devices is not self._devices:
            self._devices, current = devices, catalog_of(devices)
            away = {resource for resource, _ in bases} - {resource for resource, _ in current}
            kept = (key for key in catalog if key in bases or key[0] in away)
            catalog = {key: catalog[key]._replace(is_allocatable=False) for key in kept} | current
        has_new_pools = pools is not self._pools
        if has_new_pools or not all(key in claimed for key in self._remembered):
            remembered = {key: each for key, each in slices.items() if key in claimed and key not in pools.devices}
            self._pools, self._remembered, slices = pools, remembered.keys(), {**remembered, **pools.devices}
        is_same = catalog == old.catalog and (slices is old.slices or slices == old.slices)
        if files is not old.files or not is_same:
            self.hardware = hardware = Hardware(files, catalog, slices)
            self.counts = PhysicalCounts(hardware)
            self.devices = tuple(map(hardware.device, sorted(hardware.listed)))
        return has_new_pools or not is_same or files.revision != old.files.revision
