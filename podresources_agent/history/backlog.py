"""The records that wait to be saved. They pile up only while the disk fails, and then the oldest are given up."""

from dataclasses import dataclass, field
from typing import NamedTuple

from podresources_agent.history.records import Cause, Gap
from podresources_agent.history.rows import HoldingRow
from podresources_agent.history.states import Frame
from podresources_agent.model.api_pod import ApiPod

# The holdings may take this much memory, and so may the frames.
_MOST_BYTES = 16 << 20
_FEWEST_FRAMES, _MOST_REJECTIONS = 4, 1000


class SeenRejection(NamedTuple):
    time: float
    pod: ApiPod


@dataclass
class Backlog:
    """Each list is oldest first."""

    holdings: list[HoldingRow] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    rejections: list[SeenRejection] = field(default_factory=list)

    def __add__(self, later: "Backlog") -> "Backlog":
        return Backlog(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(later).values(), strict=True)))

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def trim_frames(self) -> None:
        """An empty frame takes the place of those that are given up, and says that the node's state is unknown."""
        if (count := min(_excess([each.weight for each in self.frames]), len(self.frames) - _FEWEST_FRAMES)) > 1:
            self.frames[:count] = [Frame(self.frames[0].time)]

    def trim(self, most_holdings: int) -> None:
        self.trim_frames()
        if lost_rejections := self.rejections[:-_MOST_REJECTIONS]:
            del self.rejections[:-_MOST_REJECTIONS]
            self._lose([(each.time, each.time) for each in lost_rejections], Cause.STATES_NOT_SAVED)
        count = max(len(self.holdings) - most_holdings, _excess([len(each.things) for each in self.holdings]))
        lost: list[HoldingRow | Gap] = [*self.holdings[:count], *self.gaps[: -max(most_holdings, 1000)]]
        if lost:
            del self.holdings[:count], self.gaps[: len(lost) - count]
            self._lose([(each.since, each.until or each.since) for each in lost], Cause.NOT_SAVED)

    def begin_at(self, start: float) -> None:
        """Cut off all that is older."""
        self.holdings = [h._replace(since=max(h.since, start)) for h in self.holdings if (h.until or start) > start]
        self.gaps = [g._replace(since=max(g.since, start)) for g in self.gaps if (g.until or start) > start]
        earlier = [each._replace(time=start) for each in self.frames if each.time <= start]
        self.frames[: len(earlier)] = earlier[-1:]

    def _lose(self, spans: list[tuple[float, float]], cause: Cause) -> None:
        spans += [(gap.since, gap.until or gap.since) for gap in self.gaps if gap.cause is cause]
        self.gaps = [gap for gap in self.gaps if gap.cause is not cause]
        self.gaps.append(Gap(min(since for since, _ in spans), max(until for _, until in spans), cause))


def _excess(sizes: list[int]) -> int:
    """How many of the oldest must go for the rest to fit."""
    count, total = 0, sum(sizes)
    while total > _MOST_BYTES:
        total, count = total - sizes[count], count + 1
    return count
