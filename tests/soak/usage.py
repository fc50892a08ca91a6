"""What the daemon holds of the machine, and whether that grows."""

import json
import os
import signal
from statistics import median

from tests.support.faults import descriptors
from tests.support.metrics import Scrape
from tests.support.waiting import wait_for

# For each measure: the third of a run that the last third is compared with, by what, and how much higher it may be.
# Caches fill in the first third, and come and go after it, so a leak shows in the least that is allocated. Resident
# memory is a coarse measure: large pods leave Python's allocator with arenas that it cannot give back, and reuses.
LIMITS = {
    "thousand Python objects": (1, min, 30),
    "MiB from malloc": (1, min, 2),
    "MiB resident": (1, median, 10),
    "descriptors": (0, max, 4),
    "threads": (0, max, 4),
    "tasks": (0, max, 4),
}
# The daemon runs this at its start. The fields are those of glibc's struct mallinfo2.
PROBE = """
import ctypes, json, os, signal, sys

class Heap(ctypes.Structure):
    names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in names.split()]

mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Heap

def report_allocated(*_):
    heap = mallinfo()
    with open(directory + "/allocated.new", "w") as file:
        json.dump([sys.getallocatedblocks(), heap.uordblks + heap.hblkhd], file)
    os.rename(directory + "/allocated.new", directory + "/allocated")

signal.signal(signal.SIGUSR2, report_allocated)
"""


def usage_of(agent, directory):
    """`directory` is where the probe is."""
    report = directory / "allocated"
    report.unlink(missing_ok=True)
    os.kill(agent.process.pid, signal.SIGUSR2)
    wait_for(report.exists)
    objects, allocated = json.loads(report.read_text())
    return {
        "thousand Python objects": objects // 1000,
        "MiB from malloc": round(allocated / 2**20, 1),
        "MiB resident": agent.resident_mib(),
        "descriptors": descriptors(agent.process.pid),
        "threads": len(os.listdir(f"/proc/{agent.process.pid}/task")),
        "tasks": int(Scrape(agent).value("agent_tasks")),
    }


def growth(samples):
    """A line about each measure. Raises AssertionError if one has grown."""
    third, lines = len(samples) // 3, []
    for name, (which, summary, slack) in LIMITS.items():
        values = [sample[name] for sample in samples]
        early, late = summary(values[which * third :][:third]), summary(values[-third:])
        assert late <= early + slack, f"{name} grew from {early} to {late}"
        lines.append(f"{name}: {summary.__name__} {early} earlier in the last run of the daemon, and {late} late")
    return lines
