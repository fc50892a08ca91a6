"""What a time means once the node's clock has been stepped. Uptimes are small, and wall times are from 10,000 on."""

from itertools import accumulate, pairwise
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podresources_agent.history.errors import BadQuestionError
from podresources_agent.history.records import Cause, Gap, Segment
from podresources_agent.history.timeline import Timeline

YEAR = 365 * 86400
START = Segment(0, 10_000)


def test_a_time_that_was_shown_twice_is_the_later_one_only_while_the_clock_repeats():
    segments = START, Segment(100, 9_980)
    assert Timeline(segments, 106).moment(10_084).uptime == 104
    assert [Timeline(segments, 106).moment(wall).uptime for wall in (10_050, 10_095)] == [50, 95]
    with pytest.raises(BadQuestionError, match="twice: ask for 116s or 96s ago"):
        Timeline(segments, 200).moment(10_084)
    assert [Timeline(segments, 200).moment(5_000 - ago, 5_000).uptime for ago in (116, 96)] == [84, 104]


def test_a_time_that_was_skipped_is_a_gap_and_the_future_is_refused():
    timeline = Timeline((START, Segment(100, 10_050)), 200)
    skipped, after = timeline.moment(10_120), timeline.moment(10_150)
    assert [gap[:3] for gap in timeline.gaps([], skipped, skipped)] == [(10_100, 10_150, Cause.CLOCK_STEP)]
    assert (after.uptime, timeline.gaps([], after, after)) == (100, [])
    for future in ((10_252,), (7, 5)):
        with pytest.raises(BadQuestionError, match="future"):
            timeline.moment(*future)


@pytest.mark.parametrize("error", [YEAR, -9_000])
def test_a_clock_that_is_wrong_for_a_while_after_a_boot_misleads_no_later_question(error):
    """The node was off for 500 s."""
    timeline = Timeline((START, Segment(130, 10_500 + error, follows_boot=True), Segment(138, 10_500)), 300)
    since, until = timeline.period(10_050, 10_700)
    assert (since.uptime, until.uptime) == (50, 200)
    assert timeline.moment(0, 750).uptime == 50
    [gap, *_] = timeline.gaps([Gap(100, 132, Cause.AGENT_DOWN)], since, until)
    assert gap[:2] == (10_100, 10_632)


@pytest.mark.parametrize("error", [YEAR, -9_000])
def test_a_gap_under_a_wrong_clock_stays_inside_its_period(error):
    timeline = Timeline((START, Segment(100, 10_000 + error), Segment(200, 10_000)), 300)
    gaps = timeline.gaps([Gap(120, 150, Cause.KUBELET_DOWN)], *timeline.period(10_050, 10_250))
    assert [gap[:2] for gap in gaps if gap.cause is Cause.KUBELET_DOWN] == [(10_120, 10_150)]


def test_a_clock_that_was_behind_for_a_while_moves_no_boundary_of_a_closed_bill():
    timeline = Timeline((START, Segment(130, 9_890, follows_boot=True), Segment(138, 10_000)), 300)
    assert [each.uptime for each in timeline.period(10_025, 10_070)] == [25, 70]
    assert [each.uptime for each in timeline.period(10_000, 10_025)] == [0, 25]
    timeline = Timeline((START, Segment(130, 9_000), Segment(138, 10_000)), 300)
    with pytest.raises(BadQuestionError, match="stepped back"):
        timeline.period(9_135, 10_070)


def test_a_history_that_began_under_a_slow_clock_does_not_seem_to_cover_the_skipped_time():
    since, _ = Timeline((Segment(0, 0), Segment(8, 10_000)), 100).period(5_000, None)
    assert since.uptime < 0


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(-60, 60)), max_size=4), st.lists(st.integers(0, 400)))
def test_consecutive_periods_leave_nothing_out_and_count_nothing_twice(steps, boundaries):
    starts = list(accumulate([300, *(length for length, _ in steps)]))
    offsets = accumulate([10_000, *(step for _, step in steps)])
    timeline = Timeline(list(map(Segment, [0, *starts], offsets)), starts[-1] + 1000)
    walls = [None, *sorted(10_200 + each for each in boundaries), None]
    try:
        periods = [timeline.period(*pair) for pair in pairwise(walls)]
    except BadQuestionError:
        steps_back, steps_forward = (any(sign * step > 0 for _, step in steps) for sign in (-1, 1))
        assert (steps_back, steps_forward) == (True, True), "only a step back that was undone can reverse a period"
        return
    assert (periods[0][0].uptime, periods[-1][1].uptime) == (-inf, timeline.now)
    assert all(earlier[1] == later[0] for earlier, later in pairwise(periods))
    assert all(since.uptime <= until.uptime for since, until in periods)
