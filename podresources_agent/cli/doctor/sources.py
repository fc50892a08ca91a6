"""Checks the node's sources with the daemon's own readers, so that the two cannot disagree."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from podresources_agent.cli.doctor.credentials import examine_credentials
from podresources_agent.cli.doctor.fixes import fix_for
from podresources_agent.cli.doctor.policies import examine_policies
from podresources_agent.cli.render.doctor import Diagnosis, Level
from podresources_agent.logs import Problems, Source
from podresources_agent.model.causes import CauseType
from podresources_agent.model.classes import RDT
from podresources_agent.model.pods import PodName
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.cgroups.containers import CONTAINER_CGROUPS
from podresources_agent.sources.cgroups.pods import CGROUPS
from podresources_agent.sources.container_logs import CONTAINER_LOGS
from podresources_agent.sources.kubelet.client import KubeletClient, KubeletError
from podresources_agent.sources.kubelet_config.reader import KUBELET_CONFIG
from podresources_agent.sources.machine import MachineReader
from podresources_agent.sources.resctrl import RESCTRL
from podresources_agent.sync.feed import Feed
from podresources_agent.sync.loop import KUBELET, KUBELET_PODS, SyncLoop


class _Record(Problems):
    """Remembers every source that was tried, including those that had no problem."""

    def __init__(self, optional: Collection[str]) -> None:
        super().__init__(optional)
        self.tried: set[Source] = set()

    def report(self, source: Source, cause: str, cause_type: CauseType = CauseType.OTHER) -> None:
        super().report(source, cause, cause_type)
        self.tried.add(source)

    def clear(self, source: Source) -> None:
        super().clear(source)
        self.tried.add(source)


@dataclass(frozen=True)
class Survey:
    diagnoses: list[Diagnosis]
    # These are the names of the sources that a healthy node may lack.
    optional: set[str]
    # These are the pods that kubelet lists, or None if it does not answer.
    pods: set[PodName] | None
    # These are the names of all labels in kubelet's Pods API, or None if that does not answer.
    labels: set[str] | None
    has_claims: bool


async def survey(settings: Settings) -> Survey:
    record, feed = _Record(settings.optional_sources or ()), Feed(settings)
    kubelet = KubeletClient(list(settings.kubelet_roots), settings.kubelet_timeout)
    socket = next(iter(settings.kubelet_roots))
    with suppress(KubeletError):
        socket = kubelet.connect()
    root = settings.kubelet_roots[socket]

    machine = MachineReader(settings, record).poll(root, has_restarted=True)
    loop = SyncLoop(replace(settings, pod_metadata=False, dra_inventory=False, labels=("*",)), kubelet, feed, record)
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(loop.run())
        read = await loop.next_read()
        if feed.ready:
            if settings.kubelet_configz:
                await loop.configz.tried.wait()
            read = await loop.read_now()  # Some pods are believed only when a second read agrees.
        running.cancel()
    await kubelet.close()
    pods = {*feed.snapshot.pods, *read.pending} if feed.ready else None

    # Doctor exits before completeness can be judged, and a reader that had nothing to read has proven nothing.
    untried = {KUBELET_PODS}
    if not record.current.keys().isdisjoint((KUBELET, CGROUPS, CONTAINER_LOGS)):
        untried |= {CONTAINER_CGROUPS} - record.current.keys()
    if loop.configz.policies:
        untried.add(KUBELET_CONFIG)
    details = {KUBELET: f"{socket} lists {len(pods or ())} pods"}
    if all(not resource.classes for resource in machine.class_resources if resource.resource_name == RDT):
        details[RESCTRL] = "the node has no RDT classes"
    sources = sorted(record.tried - untried, key=lambda source: (source is not KUBELET, source.name))
    diagnoses = [_diagnose(source, record, details.get(source, ""), settings) for source in sources]
    diagnoses += examine_policies(feed.snapshot.node.policies, settings) if feed.ready else ()
    optional = {source.name for source in record.tried if record.is_optional(source)}
    has_claims = any(pod.has_claims for pod in feed.snapshot.pods.values())
    view = loop.pods_api.view
    labels = {name for pod in view.pods.values() for name, _ in pod.labels} if view else None
    return Survey(
        [*diagnoses, examine_credentials(root, uses_pods_api=settings.pods_api)], optional, pods, labels, has_claims
    )


def _diagnose(source: Source, record: _Record, detail: str, settings: Settings) -> Diagnosis:
    if (cause := record.current.get(source)) is None:
        return Diagnosis(Level.OK, source.name, detail)
    cause_type = record.cause_types[source]
    level = Level.NOTE if record.is_optional(source) and cause_type is CauseType.NOT_FOUND else Level.FAIL
    return Diagnosis(level, source.name, cause, source.consequence, fix_for(source.name, cause_type, settings))
