"""The list of rejections is bounded, and says when it is cut short."""

import zlib

from podresources_agent.api import agent_pb2 as pb
from podresources_agent.history.rejections import list_rejections
from tests.support.virtual_history import VirtualHistory


def test_a_flood_of_rejections_cuts_the_list_short_but_hides_no_other_workload():
    history = VirtualHistory()
    history.at(1)
    history.save()
    for number in range(1002):
        each = pb.Rejection(name=f"p{number}", uid=str(number), workloads=["Job/flood" if number else "Job/quiet"])
        row = "ns", each.name, each.uid, 2 + number, zlib.compress(each.SerializeToString())
        history.database.connection.execute("INSERT INTO rejections VALUES (?, ?, ?, ?, ?)", row)
    with history.past() as past:
        period = past.timeline.period(None, None)
        everything, quiet = (
            list_rejections(past, pb.ListRejectionsRequest(workload=name), *period) for name in ("", "job/quiet")
        )
    assert (len(everything.rejections), everything.rejections[0].name, everything.is_truncated) == (1000, "p1001", True)
    assert ([each.name for each in quiet.rejections], quiet.is_truncated, quiet.gaps) == (["p0"], False, [])


def test_a_rejection_is_as_old_as_its_first_note_and_has_what_any_note_knows():
    history = VirtualHistory()
    history.at(1)
    history.save()
    history.at(100)
    for seen, known in ((10, {}), (90, {"was_admitted": True, "workloads": ["Job/train"]})):
        each = pb.Rejection(name="p", uid="u", time={"seconds": 1}, **known)
        row = "ns", "p", "u", history.database.stored(seen), zlib.compress(each.SerializeToString())
        history.database.connection.execute("INSERT INTO rejections VALUES (?, ?, ?, ?, ?)", row)
    with history.past() as past:
        request, at = pb.ListRejectionsRequest(workload="Job/train"), past.timeline.time
        assert list_rejections(past, request, at(50), at(100)).rejections == []
        [found] = list_rejections(past, request, at(5), at(100)).rejections
        assert (found.seen.seconds, found.was_admitted, found.workloads) == (int(at(10).wall), True, ["Job/train"])
