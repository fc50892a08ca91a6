"""What the daemon holds of the machine, and whether that grows."""

import os
from statistics import median

from tests.support.faults import descriptors
from tests.support.metrics import Scrape

# By how much each may be higher in the last third of a run than in the middle third.
SLACK = {"MiB resident": 2, "descriptors": 2, "threads": 2, "tasks": 2}


def usage_of(agent):
    return {
        "MiB resident": agent.resident_mib(),
        "descriptors": descriptors(agent.process.pid),
        "threads": len(os.listdir(f"/proc/{agent.process.pid}/task")),
        "tasks": int(Scrape(agent).value("agent_tasks")),
    }


def growth(samples):
    """A line about each measure. Raises AssertionError if one has grown.

    The first third is left out, because the first large pods leave the heap larger for good. Medians are compared,
    because a sample can fall into the moment in which a large pod is being saved.
    """
    third, lines = len(samples) // 3, []
    for name, slack in SLACK.items():
        middle, late = (median(sample[name] for sample in part) for part in (samples[third:-third], samples[-third:]))
        assert late <= middle + slack, f"{name} grew from {middle} to {late}"
        lines.append(f"{name}: {middle} in the middle of the last run of the daemon, and {late} late")
    return lines
