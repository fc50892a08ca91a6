"""Asking about the past."""

import json
import time

import pytest

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.messages.pods import timestamp
from tests.support.pods import pod
from tests.support.waiting import TIMEOUT, wait_for


def epoch(time):
    return time.ToNanoseconds() / 1e9


def usage(agent, since=None, until=None, **request):
    request = pb.GetUsageRequest(since=timestamp(since), until=timestamp(until), **request)
    return agent.stub.GetUsage(request, timeout=TIMEOUT)


def held(reply):
    return {(row.name, row.resource_name): row.held_seconds for row in reply.rows}


def causes(reply):
    return [pb.Gap.Cause.Name(gap.cause) for gap in reply.gaps]


def who(agent, thing, **times):
    request = pb.GetHoldersRequest(thing=thing, **{name: timestamp(value) for name, value in times.items()})
    return agent.stub.GetHolders(request, timeout=TIMEOUT)


def come_and_go(node, agent, name, gpu):
    """Returns the seconds that the pod's events add up to."""
    mirror = agent.watch()
    node.run(each := pod(name, gpus=[gpu]))
    mirror.wait_for_changes(1)
    node.delete(each)
    added, deleted = mirror.wait_for_changes(2)
    return pytest.approx(epoch(deleted.time) - epoch(added.time), abs=1e-5)


def wait_until_saved(directory):
    """The heartbeat is written only while nothing is unsaved. Returns how far it says that observing has got."""

    def beat():
        try:
            return json.loads((directory / "heartbeat").read_text())
        except ValueError:
            return {"time": 0}

    now = time.time()
    wait_for(lambda: beat()["time"] > now)
    return beat()["observed_until"]
