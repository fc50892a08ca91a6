"""The steps of one read, apart from the calls to kubelet: read the files, track, read the facts, enrich."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from podresources_agent.enrich.enricher import Description, Enricher
from podresources_agent.logs import Problems
from podresources_agent.model.api_pod import ApiView
from podresources_agent.model.dra import Inventory
from podresources_agent.model.evidence import Evidence, Listing
from podresources_agent.model.facts import AllocatableReport, Facts, Tracking
from podresources_agent.model.policies import Policies
from podresources_agent.model.resource_claims import ResourceClaims
from podresources_agent.settings.schema import Settings
from podresources_agent.sources.cgroups.pods import PodPlace
from podresources_agent.sources.dra import DraReader
from podresources_agent.sources.evidence import EvidenceReader
from podresources_agent.sources.facts import FactsReader
from podresources_agent.sources.file_events import FileEvents
from podresources_agent.sources.hardware import HardwareReader
from podresources_agent.sync.metadata import Metadata, current_pods
from podresources_agent.tracking.tracker import PodTracker

_NO_VIEW = ApiView()


class Pipeline:
    def __init__(self, settings: Settings, events: FileEvents, problems: Problems) -> None:
        self.files = EvidenceReader(settings, events, problems)
        self.tracker = PodTracker(
            admission_timeout=settings.admission_timeout, restart_grace=settings.restart_grace, node_name=settings.node
        )
        self._facts_reader = FactsReader(settings, self.files.cgroups, events, problems)
        self.cgroup_parents = self._facts_reader.cgroup_parents
        self._dra_reader = DraReader(problems)
        self._hardware_reader = HardwareReader(settings, problems)
        graces = settings.drift_grace, settings.linger_grace
        self.enricher = Enricher(settings.policy_overrides, *graces, settings.dra_admin_claims or ())
        self._root, self._is_poll, self._has_restarted = Path(), True, True
        self._connection: int | None = None
        self._evidence, self._metadata = Evidence(), Metadata()
        self.tracking, self.facts, self.metadata_problem = Tracking(), Facts(), ""

    @property
    def claims_of_pods(self) -> Mapping[str, frozenset[str]]:
        return self._dra_reader.claims

    def cgroup_of(self, uid: str, container: str) -> tuple[PodPlace, str] | None:
        """The pod's cgroup, and the name of the container's within it. Any thread may ask."""
        place, cgroup = self.files.cgroups.places.get(uid), self.facts.cgroups.get(uid)
        return (place, name) if place and cgroup and (name := cgroup.cgroup_names.get(container)) else None

    def read_files(
        self, root: Path, connection: int, api_server: ApiView | None, pods_api: ApiView | None, *, is_poll: bool
    ) -> None:
        """This comes before the List that goes with it."""
        self._has_restarted, self._connection = connection != self._connection, connection
        self._root, self._is_poll, api_changes = root, is_poll, self._metadata.merge(api_server, pods_api)
        in_question = None if self._has_restarted else self.tracker.uids_in_question().union(self.enricher.leaving_uids)
        evidence = self.files.read(root, in_question, is_poll=is_poll)
        # A stale view may describe a pod, but not identify one.
        api_pods = current_pods(self._metadata.view)
        self._evidence = replace(evidence, api_pods=api_pods, changed=api_changes.union(evidence.changed))

    def read_checkpoints(self) -> bool:
        """Return whether they have news. They need not be older than the List, so kubelet can work meanwhile."""
        return self.files.checkpoints.refresh(self._root)

    def is_at_rest(self) -> bool:
        """Whether no pod waits for anything, and the files that were just read give no reason to call List."""
        evidence, tracking = self._evidence, self.tracking
        is_waiting = tracking.pending or tracking.in_doubt or tracking.deadline is not None
        return not (is_waiting or evidence.cgroups is None or evidence.changed or self.read_checkpoints())

    def track(
        self, now: float, listing: Listing | None, inventory: Inventory | None = None, configz: Policies | None = None
    ) -> Tracking:
        """Once kubelet has answered, `describe` must follow before the next read."""
        self._evidence = self.files.add_checkpoints(self._evidence)
        self.tracking = self.tracker.step(now, self._evidence, listing)
        view = self._metadata.view
        facts = self._facts_reader.read(
            self._root,
            self._evidence,
            self.tracking.changes,
            view or _NO_VIEW,
            is_poll=self._is_poll,
            has_restarted=self._has_restarted,
            configz=configz,
        )
        knows_pods = bool(view and not view.problem)
        dra = self._dra_reader.read(
            self._root, self.tracking.changes, facts, inventory, knows_pods=knows_pods, is_poll=self._is_poll
        )
        self.facts = replace(facts, dra=dra, api_pods=view.pods if view else {}, has_metadata=view is not None)
        self.metadata_problem = (view and view.problem) or ""
        return self.tracking

    def describe(self, now: float, allocatable: AllocatableReport, resource_claims: ResourceClaims) -> Description:
        """This can also be called between reads, when only the allocatable resources have changed."""
        tracking, facts = self.tracking, replace(self.facts, allocatable=allocatable, resource_claims=resource_claims)
        facts = replace(facts, hardware=self._hardware_reader.read(tracking.changes, facts, is_poll=self._is_poll))
        self.tracking, self.facts = replace(tracking, changes={}), replace(facts, changed=frozenset())
        return self.enricher.step(now, tracking, facts)
