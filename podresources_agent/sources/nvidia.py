"""The UUID and the device node of each GPU that NVIDIA's driver has, by PCI address."""

import os
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from podresources_agent.logs import Problems, Source, reason
from podresources_agent.model.pci import pci_address
from podresources_agent.sources.faults import report_faults
from podresources_agent.sources.files import read_text

NVIDIA = Source("nvidia-driver", "the PCI addresses of these GPUs are not matched with their UUIDs")

_UUID = re.compile(r"^GPU UUID:\s*(GPU-[0-9a-f-]{36})$", re.MULTILINE)
_MINOR = re.compile(r"^Device Minor:\s*([0-9]+)$", re.MULTILINE)
# The loop waits this long for a GPU that has just appeared. A slower answer is picked up by a later read.
_WAIT_SECONDS = 0.1
_RETRY_SECONDS = 60.0


class GpuReader:
    """Reading a GPU's file wakes it, and can hang on a faulty one. So each is read once, on a thread of its own."""

    def __init__(self, proc_root: Path, problems: Problems) -> None:
        self._directory = f"{proc_root}/driver/nvidia/gpus"
        self._problems = problems
        self._reads: dict[str, _Read] = {}
        # A map that has been handed out never changes.
        self._gpus: Mapping[str, tuple[str, ...]] = {}

    def read(self) -> Mapping[str, tuple[str, ...]]:
        try:
            addresses = set(filter(pci_address, os.listdir(self._directory)))
        except OSError:
            addresses = set()  # Most nodes have no such driver.
        if not addresses and not self._reads:
            return self._gpus
        now = time.monotonic()
        kept = {address: read for address, read in self._reads.items() if address in addresses and now < read.retry_at}
        new = {address: _Read(f"{self._directory}/{address}/information") for address in addresses - kept.keys()}
        for read in new.values():
            read.join(now + _WAIT_SECONDS - time.monotonic())
        self._reads = dict(sorted((kept | new).items()))
        report_faults(self._problems, NVIDIA, {read.path: read.fault for read in self._reads.values() if read.fault})
        if (gpus := {address: read.names for address, read in self._reads.items() if read.names}) != self._gpus:
            self._gpus = gpus
        return self._gpus


class _Read(threading.Thread):
    def __init__(self, path: str) -> None:
        super().__init__(name="nvidia", daemon=True)
        self.path, self.fault, self.retry_at = path, "", float("inf")
        self.names: tuple[str, ...] = ()
        self.start()

    def run(self) -> None:
        try:
            text = read_text(self.path)
            if not (uuid := _UUID.search(text)):
                raise ValueError("the driver gives no UUID")
            self.names = uuid[1], *(f"/dev/nvidia{minor}" for minor in _MINOR.findall(text))
        except (OSError, ValueError) as error:
            self.fault, self.retry_at = reason(error), time.monotonic() + _RETRY_SECONDS
