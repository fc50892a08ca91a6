"""The holdings of pods that kubelet has released, but whose processes still run. They are on record, and not billed."""

from collections import OrderedDict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping

from podresources_agent.history.records import Holding, PodRecord
from podresources_agent.model.allotments import Lingerer
from podresources_agent.model.pods import PodName

_MOST_RELEASES = 1024


class LingeringHoldings:
    def __init__(self) -> None:
        # These are by UID. Those of an earlier run have an end, until this run has seen that they go on.
        self.holdings: Mapping[str, tuple[Holding, ...]] = {}
        # This has what the pods of an earlier run had, since kubelet soon forgets what it has released.
        self._earlier: dict[str, Lingerer] = {}
        self._released_at = OrderedDict[str, float]()

    def resume(self, pods: Iterable[PodRecord], recent: Collection[Holding]) -> None:
        last = {uid: _last(each) for uid, each in by_uid(recent).items()}
        self.holdings = {**by_uid(each for each in recent if each.is_lingering), **self.holdings}
        self._earlier = {uid: _lingerer(each[0].pod, uid, each) for uid, each in last.items()}
        self._earlier.update((pod.uid, _lingerer(pod.name, pod.uid, pod.holdings)) for pod in pods)

    def recall(self, uid: str) -> tuple[Lingerer | None, bool]:
        """What the pod had in an earlier run, and whether that run saw it linger."""
        return self._earlier.get(uid), uid in self.holdings

    def note_release(self, uid: str, time: float) -> None:
        self._earlier.pop(uid, None)
        self._released_at[uid] = time
        if len(self._released_at) > _MOST_RELEASES:
            self._released_at.popitem(last=False)

    def update(self, now: float, lingerers: Collection[Lingerer], undecided: Container[str]) -> Iterator[Holding]:
        """Yield the holdings that have ended. `undecided` are the UIDs that may yet turn out to linger."""
        if not (lingerers or self.holdings):
            return
        holdings = {uid: each for uid, each in self.holdings.items() if uid in undecided}
        for each in lingerers:
            if known := self.holdings.get(each.uid):
                holdings[each.uid] = tuple(h._replace(until=None, until_later=False) for h in known)
            else:
                since = self._released_at.get(each.uid, now), each.uid not in self._released_at
                found = (Holding(each.pod, each.uid, *held, *since) for held in each.allotments)
                holdings[each.uid] = tuple(h._replace(is_counted=False, is_lingering=True) for h in found)
        for uid in self.holdings.keys() - holdings.keys():
            yield from (each._replace(until=each.until or now) for each in self.holdings[uid])
        self.holdings = holdings

    def lasting(self) -> Iterator[Holding]:
        return (each for holdings in self.holdings.values() for each in holdings if each.until is None)


def by_uid(holdings: Iterable[Holding]) -> dict[str, tuple[Holding, ...]]:
    found: dict[str, tuple[Holding, ...]] = {}
    for each in holdings:
        found[each.uid] = (*found.get(each.uid, ()), each)
    return found


def _last(holdings: tuple[Holding, ...]) -> tuple[Holding, ...]:
    end = max((each.until or 0, each.is_lingering) for each in holdings)
    return tuple(each for each in holdings if (each.until or 0, each.is_lingering) == end)


def _lingerer(pod: PodName, uid: str, holdings: Iterable[Holding]) -> Lingerer:
    held = [each for each in holdings if not each.is_withheld]
    joint = {each.allotment.claim for each in held if each.is_joint}
    return Lingerer.of(pod, uid, ((each.container, each.allotment) for each in held), joint)
