"""The holdings of pods that kubelet has released, but whose processes still run. They are on record, and not billed."""

from collections import OrderedDict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping

from podresources_agent.history.records import Holding, PodRecord
from podresources_agent.model.things import Lingerer

_MOST_RELEASES = 1024


class LingeringHoldings:
    def __init__(self) -> None:
        # These are by UID. Those of an earlier run have an end, until this run has seen that they go on.
        self.holdings: Mapping[str, tuple[Holding, ...]] = {}
        # This has what each pod of an earlier run had, since kubelet soon forgets what it has released.
        self._earlier: dict[str, Lingerer] = {}
        self._released_at = OrderedDict[str, float]()

    def resume(self, pods: Iterable[PodRecord], lingering: Mapping[str, tuple[Holding, ...]]) -> None:
        self.holdings = {**lingering, **self.holdings}
        records = (*(pod.holdings for pod in pods), *lingering.values())
        self._earlier = {each[0].uid: _lingerer(each) for each in records if each and each[0].uid}

    def recall(self, uid: str) -> Lingerer | None:
        return self._earlier.get(uid)

    def note_release(self, uid: str, time: float) -> None:
        self._earlier.pop(uid, None)
        self._released_at[uid] = time
        if len(self._released_at) > _MOST_RELEASES:
            self._released_at.popitem(last=False)

    def update(
        self, now: float, lingerers: Collection[Lingerer], undecided: Container[str] | None
    ) -> Iterator[Holding]:
        """Yield the holdings that have ended. `undecided` are the UIDs that may yet linger. None stands for all."""
        if not (lingerers or self.holdings):
            return
        holdings = {uid: each for uid, each in self.holdings.items() if undecided is None or uid in undecided}
        for each in lingerers:
            if known := self.holdings.get(each.uid):
                holdings[each.uid] = tuple(h._replace(until=None, until_later=False) for h in known)
            else:
                since = self._released_at.get(each.uid, now)
                start = Holding(each.pod, each.uid, "", each.things[0][1], since, each.uid not in self._released_at)
                start = start._replace(is_counted=False, is_lingering=True)
                holdings[each.uid] = tuple(start._replace(container=name, things=it) for name, it in each.things)
        for uid in self.holdings.keys() - holdings.keys():
            yield from (each._replace(until=each.until or now) for each in self.holdings[uid])
        self.holdings = holdings

    def lasting(self) -> Iterator[Holding]:
        return (each for holdings in self.holdings.values() for each in holdings if each.until is None)


def _lingerer(holdings: tuple[Holding, ...]) -> Lingerer:
    held = (each for each in holdings if not each.is_withheld)
    return Lingerer.of(holdings[0].pod, holdings[0].uid, ((each.container, each.things) for each in held))
