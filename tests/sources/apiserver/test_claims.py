import asyncio

import pytest

from podresources_agent.kube.backoff import Backoff
from podresources_agent.kube.client import ApiClient
from podresources_agent.logs import Problems
from podresources_agent.model.causes import CauseType
from podresources_agent.model.resource_claims import Allocated
from podresources_agent.settings.schema import Settings
from podresources_agent.simulator.apiserver import serve_slices
from podresources_agent.sync import claim_source
from podresources_agent.sync.claim_reader import ClaimReader
from podresources_agent.sync.claim_source import DRA_CLAIMS, ClaimSource
from tests.support.dra import claim_json, device, result_json

GPU_0, GPU_1 = ((Allocated(device(name).key, "gpu"),) for name in ("gpu-0", "gpu-1"))


def wanted(**claims):
    """Each letter is the UID of a pod."""
    return {f"default/{name}": frozenset(uids) for name, uids in claims.items()}


def gpu_claim(name, gpu="gpu-0", pods="u", **fields):
    return claim_json(name, result_json(gpu, **fields), pods=pods)


def read(kubeconfig, claims):
    async def main():
        async with ApiClient.for_daemon(kubeconfig) as client:
            reader = ClaimReader(client)
            return [await reader.read(name, uids) for name, uids in claims]

    return asyncio.run(main())


def test_what_is_kept_of_a_claim(server):
    consumed = {"memory": "1Ki", "dra.cpu/cpu": "1500m"}
    claim = gpu_claim("a", request="gpu/big", adminAccess=True, consumedCapacity=consumed)
    claim["status"]["allocation"]["devices"]["config"] = [{"opaque": {"parameters": "secret"}}]
    server.put(claim)
    expected = Allocated(device("gpu-0").key, "gpu", True, (("cpu", 1500), ("memory", 1024000)))
    assert read(server.kubeconfig, wanted(a="u").items()) == [(expected,)]


@pytest.mark.parametrize(
    ("status", "uids", "expected"),
    [
        ({}, "uv", GPU_0),
        ({}, "v", None),
        ({}, ["v", ""], GPU_0),
        ({"reservedFor": None}, "u", None),
        ({"reservedFor": [{"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "uid": "g"}]}, "u", GPU_0),
        ({"allocation": None}, [""], None),
        ({"allocation": {}}, "u", ()),
    ],
)
def test_a_claim_counts_only_while_it_is_allocated_for_our_pods(server, status, uids, expected):
    claim = gpu_claim("a")
    server.put(claim | {"status": claim["status"] | status})
    assert read(server.kubeconfig, wanted(a=uids).items()) == [expected]


def test_the_served_version_is_remembered_until_it_goes(server):
    server.put(gpu_claim("a"))
    served = ("v1beta1", "v1beta1", "v1")
    claims = (("default/a", frozenset("u")) for server.slice_version in served)
    assert read(server.kubeconfig, claims) == [GPU_0] * 3
    versions = [request.path.split("/")[3] for request in server.requests]
    assert versions == ["v1", "v1beta2", "v1beta1", "v1beta1", "v1beta1", "v1"]


def test_no_name_leads_to_another_path(server):
    server.put(gpu_claim("a/b?c"))
    names = ["default/a/b?c", "default/", "default/..", "/a"]
    assert read(server.kubeconfig, [(name, frozenset("u")) for name in names]) == [GPU_0, None, None, None]
    assert [request.path.rpartition("/")[2] for request in server.requests] == ["a%2Fb%3Fc"]


def test_the_demos_server(tmp_path):
    with serve_slices([], tmp_path / "config", lambda *key: {("default", "a"): gpu_claim("a")}.get(key)):
        assert read(tmp_path / "config", wanted(a="u", b="u").items()) == [GPU_0, None]


class Running(ClaimSource):
    def __init__(self, server, is_on=True):
        self.problems, self.changes = Problems(), []
        settings = Settings(kubeconfig=server.kubeconfig, dra_inventory=is_on)
        super().__init__(settings, self.problems, lambda: self.changes.append(self.claims))

    async def get(self, **claims):
        self.want(wanted(**claims))
        await until(self.has_tried.is_set)
        return {name.removeprefix("default/"): found for name, found in self.claims.items()}


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@pytest.fixture
def play(server, monkeypatch):
    """Runs a scenario, which takes the source."""
    monkeypatch.setattr(claim_source, "Backoff", lambda: Backoff(0.02))

    async def main(scenario, **options):
        async with asyncio.TaskGroup() as group:
            task = group.create_task((source := Running(server, **options)).run())
            await scenario(source)
            task.cancel()

    return lambda scenario, **options: asyncio.run(main(scenario, **options))


def test_a_claim_is_fetched_once_while_one_of_its_pods_stays(server, play):
    async def scenario(source):
        server.put(gpu_claim("a"))
        server.put(gpu_claim("b"))
        assert await source.get(a="u", b="u") == {"a": GPU_0, "b": GPU_0}
        (first,) = source.changes
        server.put(gpu_claim("a", "gpu-1", pods="w"))
        await source.get(a="uv", b="u")
        assert source.claims is first
        assert await source.get(a="v") == {"a": GPU_0}
        assert await source.get(a="w") == {"a": GPU_1}
        assert (first, len(server.requests)) == ({"default/a": GPU_0, "default/b": GPU_0}, 3)

    play(scenario)


def test_a_reply_for_a_pod_that_has_gone_meanwhile_is_not_used(server, play):
    async def scenario(source):
        server.put(gpu_claim("a"))
        server.hang()
        source.want(wanted(a="u"))
        await until(lambda: server.requests)
        source.want(wanted(a="v"))
        server.resume()
        assert await source.get(a="v") == {"a": None}

    play(scenario)


def test_forbidden_claims_share_one_back_off_and_known_ones_stay(server, play):
    async def scenario(source):
        many = {f"c{number}": "u" for number in range(250)}
        for name in ("a", "late", *many):
            server.put(gpu_claim(name))
        await source.get(a="u")
        server.forbid("get")
        server.retry_after = "1"
        assert await source.get(a="u", **many) == {"a": GPU_0} | dict.fromkeys(many)
        cause = "the permission to get resourceclaims.resource.k8s.io is missing (403 Forbidden)"
        assert source.problems.current == {DRA_CLAIMS: cause}
        assert source.problems.cause_types == {DRA_CLAIMS: CauseType.FORBIDDEN}
        source.want(wanted(a="u", late="u", **many))
        assert source.has_tried.is_set()
        server.forbid()
        await until(lambda: all(source.claims.values()))
        _, refused, retried, *_ = server.requests
        assert retried.at - refused.at >= 1
        assert server.requests[-1].path == refused.path
        assert (len(server.requests), len(source.changes), source.problems.current) == (253, 3, {})

    play(scenario)


def test_an_outage_is_no_problem_once_nothing_is_wanted(server, play):
    async def scenario(source):
        server.stop()
        assert await source.get(a="u") == {"a": None}
        assert source.problems.cause_types == {DRA_CLAIMS: CauseType.UNREACHABLE}
        assert (await source.get(), source.problems.current) == ({}, {})

    play(scenario)


def test_a_missing_claim_is_no_problem_and_is_retried_slowly(server, play, monkeypatch):
    monkeypatch.setattr(claim_source, "_SLOW_RETRY_SECONDS", 0.5)

    async def scenario(source):
        assert (await source.get(a="u"), source.problems.current) == ({"a": None}, {})
        server.put(gpu_claim("a"))
        await source.get(a="u", b="u")
        await until(lambda: source.claims["default/a"])
        *_, missed, found = (request.at for request in server.requests if request.path.endswith("/a"))
        assert found - missed >= 0.5

    play(scenario)


def test_a_malformed_claim_costs_only_itself(server, play):
    async def scenario(source):
        server.put(gpu_claim("a", adminAccess="yes"))
        server.put(gpu_claim("b"))
        assert await source.get(a="u", b="u") == {"a": None, "b": GPU_0}
        assert "ResourceClaim default/a: adminAccess has an unexpected form" in source.problems.current[DRA_CLAIMS]
        await source.get(b="u")
        assert not source.problems.current

    play(scenario)


def test_nothing_is_asked_without_the_inventory(server, play):
    async def scenario(source):
        assert (await source.get(a="u"), server.requests) == ({}, [])

    play(scenario, is_on=False)
