"""Which held devices kubelet would not hand out again."""

from podresources_agent.core.model import Allocatable, DeviceKey, Item
from podresources_agent.core.waits import Waits

# After a restart, each plugin's devices are missing until it has registered again.
_REGISTRATION_SECONDS = 60.0


class DeviceHealth:
    def __init__(self) -> None:
        self._connection: int | None = None
        self._registered: set[str] = set()
        self._unallocatable: frozenset[DeviceKey] = frozenset()

    def update(
        self, held: frozenset[Item], allocatable: Allocatable | None, connection: int | None, waits: Waits
    ) -> frozenset[DeviceKey]:
        """`connection` is None while kubelet is down or incomplete, and nothing new is known."""
        if connection is None or allocatable is None:
            return self._unallocatable
        if connection != self._connection:
            self._connection, self._registered = connection, set()
        self._registered.update(device.resource_name for device in allocatable.devices)
        absent = {item for item in held if isinstance(item, DeviceKey)}.difference(d.key for d in allocatable.devices)
        self._unallocatable = frozenset(
            key
            for key in absent
            if key.resource_name in self._registered
            or key in self._unallocatable
            or waits.has_lasted((connection, key.resource_name), _REGISTRATION_SECONDS)
        )
        return self._unallocatable
