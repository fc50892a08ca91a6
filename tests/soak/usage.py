"""What the daemon holds of the machine, and whether that grows."""

import os
from statistics import median

from tests.support.faults import descriptors
from tests.support.metrics import Scrape

# For each measure: the third of a run that the last third is compared with, by what, and how much higher it may be.
# The first large pods leave the heap larger for good, and a sample can fall into the moment in which one is being
# saved. So memory is judged from the middle third on, and by its median.
LIMITS = {"MiB resident": (1, median, 2), "descriptors": (0, max, 4), "threads": (0, max, 4), "tasks": (0, max, 4)}


def usage_of(agent):
    return {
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
