"""This checks the node's ResourceSlices, and the right to get ResourceClaims, with the daemon's own code."""

import asyncio
from collections.abc import Iterator

from podresources_agent.cli.doctor.fixes import fix_for
from podresources_agent.cli.render.doctor import Diagnosis, Level
from podresources_agent.cli.render.words import abridged, count
from podresources_agent.kube.client import ApiClient
from podresources_agent.kube.errors import ApiError
from podresources_agent.kube.watch import Watcher
from podresources_agent.logs import Problems
from podresources_agent.model.causes import CauseType
from podresources_agent.model.dra import Pools
from podresources_agent.model.pci import address_in_name
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.apiserver.attributes import AttributeMap
from podresources_agent.sources.apiserver.slices import SliceTable
from podresources_agent.sync.claim_reader import ClaimReader
from podresources_agent.sync.claim_source import DRA_CLAIMS
from podresources_agent.sync.slice_source import DRA_INVENTORY, DRA_SLICES, report_malformed

_NAME = DRA_INVENTORY.name


def examine_dra(settings: Settings, *, has_claims: bool) -> Iterator[Diagnosis]:
    if not settings.dra_inventory:
        if has_claims:
            lost = "the agent cannot tell which DRA devices are free, nor the NUMA nodes and UUIDs of most devices"
            fix = "set --dra-inventory=true, and allow list and watch on resourceslices, and get on resourceclaims"
            yield Diagnosis(Level.NOTE, _NAME, "pods have DRA claims, but dra-inventory is off", lost, fix)
        return
    table = SliceTable(AttributeMap(settings.dra_attributes or ()))
    try:
        pools = asyncio.run(Watcher(settings.kubeconfig, settings.node, table).try_once()).pools
    except ApiError as error:
        fix = fix_for(_NAME, error.cause_type, settings)
        yield Diagnosis(Level.FAIL, _NAME, str(error), DRA_INVENTORY.consequence, fix)
        return
    detail = f"the API server lists {count(len(pools.devices), 'DRA device')} on the node {settings.node}"
    if has_claims and not pools.devices:
        fix = "check that the DRA driver is running, and that --node-name is the name that 'kubectl get nodes' shows"
        yield Diagnosis(Level.WARN, _NAME, f"{detail}, although pods have claims", "no DRA device is free", fix)
    else:
        yield Diagnosis(Level.OK, _NAME, detail)
    yield from _examine_pools(pools, fix_for(DRA_SLICES.name, CauseType.OTHER, settings))
    yield asyncio.run(_examine_claims(settings))


async def _examine_claims(settings: Settings) -> Diagnosis:
    """The server checks the permission before it looks for the claim, so a 404 proves that we have it."""
    try:
        async with ApiClient.for_daemon(settings.kubeconfig) as client:
            await ClaimReader(client).read("default/podresources-agent-no-such-claim", frozenset())
    except ApiError as error:
        fix = fix_for(DRA_CLAIMS.name, error.cause_type, settings)
        return Diagnosis(Level.FAIL, DRA_CLAIMS.name, str(error), DRA_CLAIMS.consequence, fix)
    return Diagnosis(Level.OK, DRA_CLAIMS.name, "the API server lets the agent get ResourceClaims")


def _examine_pools(pools: Pools, fix: str) -> Iterator[Diagnosis]:
    report_malformed(problems := Problems(), pools)
    if cause := problems.current.get(DRA_SLICES):
        yield Diagnosis(Level.FAIL, DRA_SLICES.name, cause, DRA_SLICES.consequence, fix)
    if incomplete := sorted(map("/".join, pools.incomplete)):
        detail = f"ResourceSlices are missing or repeated in {abridged(incomplete, 100)}"
        yield Diagnosis(Level.WARN, DRA_SLICES.name, detail, "no device of these pools counts as free", fix)
    located = {
        key.driver
        for key, device in pools.devices.items()
        if device.traits.numa_nodes or device.traits.pci_address or address_in_name(key.name)
    }
    if unlocated := sorted({key.driver for key in pools.devices} - located):
        detail = f"no known attribute gives a NUMA node or a PCI address for {abridged(unlocated, 100)}"
        fix = "if 'kubectl get resourceslices -o yaml' shows such an attribute, name it with --dra-attributes"
        yield Diagnosis(Level.NOTE, "dra-attributes", detail, "the alignment of these devices is unknown", fix)
