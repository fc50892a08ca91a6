"""Both clients against the real daemon."""

import asyncio
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from podresources_agent import client as api
from podresources_agent.api import agent_pb2 as pb
from tests.cli.older_agent import older_agent
from tests.support.manual import blocks
from tests.support.pods import pod
from tests.support.waiting import TIMEOUT, wait_for


def test_calls_and_their_errors(root, node, start):
    node.run(trainer := pod("trainer", gpus=[0]))
    agent = start()
    client = api.Client(f"unix://{agent.socket}")
    assert client.get(uid=trainer.uid).pod == client.list().pods[0]
    with pytest.raises(api.InvalidArgumentError):
        client.get()
    with pytest.raises(api.OutOfRangeError):
        next(client.watch(resource_version=1))
    for name, cause in (("none", "no such file"), ("x" * 120, "too long")):
        with pytest.raises(api.UnavailableError, match=cause):
            api.Client(root / name).list()
    with pytest.raises(api.UnimplementedError):
        next(iter(api.Client(node.kubelet.socket).informer()))

    async def missing():
        async with api.AsyncClient(agent.socket) as client:
            assert (await client.holders("GPU-0")).holdings[0].uid == trainer.uid
            await client.get("default", "none")

    for stale in (False, True):
        agent.wait_until_stale(stale)
        for call in (lambda: client.get("default", "none"), lambda: asyncio.run(missing())):
            with pytest.raises(api.NotFoundError) as caught:
                call()
            assert caught.value.stale == stale
        node.kubelet.stop()


@pytest.mark.parametrize("kind", ["blocking", "async"])
def test_usage_takes_labels_and_names_an_agent_that_is_too_old(root, kind):
    def usage(**request):
        async def ask():
            async with api.AsyncClient(socket) as client:
                return await client.usage(**request)

        return api.Client(socket).usage(**request) if kind == "blocking" else asyncio.run(ask())

    with older_agent(socket := root / "agent.sock") as requests:
        assert usage(since=timedelta(hours=1), by="owner").rows
        assert requests[0].now.ToDatetime() - requests[0].since.ToDatetime() == timedelta(hours=1)
        for newer in ({"by": "workload"}, {"by": "label:example.com/team"}, {"label_selector": "team=ml"}):
            with pytest.raises(api.UnimplementedError, match="too old"):
                usage(**newer)
        assert (requests[2].by, requests[2].label) == (pb.GetUsageRequest.LABEL, "example.com/team")
        for bad in ({"by": "label"}, {"by": "label:"}, {"by": "pod:a"}, {"by": "team"}, {"since": -timedelta(1)}):
            with pytest.raises(ValueError, match=r"expected|negative"):
                usage(**bad)


def test_both_informers_tell_one_story_across_a_restart(node, start):
    old, new = pod("old", cpus=[2]), pod("new", cpus=[2])
    node.run(pod("kept", cpus=[1]))
    node.run(old)
    agent = start()
    client, async_client = api.Client(agent.socket), api.AsyncClient(agent.socket)
    informer, stories = client.informer(), ([], [])

    def follow():
        for event in informer:
            stories[0].append((event.action, event.pod.name))

    async def follow_async():
        async def read():
            async for event in async_client.informer():
                stories[1].append((event.action, event.pod.name))

        reading = asyncio.create_task(read())
        await asyncio.wrap_future(following)
        await async_client.close()
        await reading

    with ThreadPoolExecutor() as threads, client:
        following = threads.submit(follow)
        following_async = threads.submit(asyncio.run, follow_async())
        wait_for(lambda: all(len(story) == 2 for story in stories), lambda: stories)
        agent.process.kill()
        wait_for(lambda: informer.stale)
        node.delete(old)
        node.run(new)
        start()
        wait_for(lambda: all(len(story) == 4 for story in stories) and not informer.stale, lambda: stories)
    following_async.result(TIMEOUT)
    added, deleted = pb.WatchEvent.ADDED, pb.WatchEvent.DELETED
    assert stories[0] == stories[1] == [(added, "kept"), (added, "old"), (deleted, "old"), (added, "new")]
    assert set(informer.pods) == {("default", "kept"), ("default", "new")}


def test_the_examples_in_the_manual(node, start):
    node.run(pod("trainer", gpus=[0]))
    environment = {**os.environ, "PODRESOURCES_AGENT_SOCKET": str(start().socket)}
    examples = blocks("docs/client.md", "python")
    examples = [example for example in examples if "node=" not in example]  # tests/cluster runs that one.
    assert len(examples) == 1
    for example in examples:
        with subprocess.Popen([sys.executable, "-uc", example], env=environment, stdout=subprocess.PIPE) as program:
            try:
                assert program.stdout.readline() == b"ADDED trainer ['GPU-0']\n"
            finally:
                program.kill()


def test_a_program_can_exit_in_the_middle_of_a_watch(agent):
    program = f"""
from podresources_agent.client import Client
events = Client({str(agent.socket)!r}).watch(send_initial_events=True)
next(events)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=20)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_import_is_light():
    program = "import sys, podresources_agent.client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "podresources_agent.client" in modules
    assert (
        list(filter(re.compile(r"aiohttp|kubernetes|click|yaml|podresources_agent.*(server|kubelet)").match, modules))
        == []
    )
