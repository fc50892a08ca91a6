"""Judges what GetUsage said at the end against what was true."""

from math import inf, remainder

from tests.soak.history import CLOCK_STEP
from tests.support.history import epoch

# For comparing the monotonic clock with the node's.
SLACK = 0.01
# A pause of this length must leave a gap.
FREEZE_SECONDS = 2.6


def monotonic(history, time):
    first = min(life.started_at for life in history.lives.values())
    return first + remainder(epoch(time) - history.clock_offset - first, CLOCK_STEP)


def outages(history):
    """No time passes in a step of the clock, and nothing was held before the history began."""
    for number, gap in enumerate(history.usage.gaps):
        if gap.cause != gap.CLOCK_STEP and (number or gap.cause != gap.NO_HISTORY):
            assert gap.cause in (gap.AGENT_DOWN, gap.KUBELET_DOWN), f"holdings were given up: {gap}"
            yield monotonic(history, gap.since), monotonic(history, gap.until), gap.cause == gap.AGENT_DOWN


def usage_is_what_was_held(history):
    """Only a gap in which a pod began or ended excuses anything, so one that outlasts a gap must be counted for it."""
    now, gaps = monotonic(history, history.usage.until), list(outages(history))
    rows = {(row.uid, row.resource_name): row.held_seconds for row in history.usage.rows}
    for uid, life in history.lives.items():
        start = max([life.settled_at, *(until for since, until, _ in gaps if since <= life.settled_at <= until)])
        unobserved_since = min((since for since, until, _ in gaps if since <= life.ended_at <= until), default=inf)
        least = min(now, life.ended_at, unobserved_since) - start
        most = max(0, min(now, life.gone_at, unobserved_since) - life.started_at)
        for resource, amount in life.amounts.items():
            seconds = rows.pop((uid, resource), 0) / amount
            assert seconds >= least - SLACK, f"too little usage: {seconds} s of {resource} for {uid}, not {least}"
            assert seconds <= most + SLACK, f"too much usage: {seconds} s of {resource} for {uid}, not {most}"
    assert not rows, f"usage of what was never held: {rows}"


def gaps_are_the_times_away(history):
    gaps = list(outages(history))
    for _, killed_at in history.kills:
        assert any(since <= killed_at <= until for since, until, _ in gaps), "a kill left no gap"
    for began_at, ended_at in (pause for pause in history.pauses if pause[1] - pause[0] >= FREEZE_SECONDS):
        assert any(since - SLACK <= began_at < ended_at <= until for since, until, _ in gaps), "a freeze left no gap"
    for since, until, is_agent_down in gaps:
        away = [began_at for began_at, ended_at in history.kills + history.pauses if since <= ended_at <= until]
        # The first gap may be the daemon's first start.
        assert away or not is_agent_down or since == gaps[0][0], "a gap without a kill or a freeze"
        assert since >= min(away, default=since) - 1, f"a gap lost more than a second: {min(away) - since} s"


BILLING_CHECKERS = (usage_is_what_was_held, gaps_are_the_times_away)
