"""Reports a single problem for a source that is spread over many files."""

from collections.abc import Mapping
from itertools import islice

from podresources_agent.logs import Problems, ReadFault, Source
from podresources_agent.model.causes import CauseType

_NAMED = 3


def report_faults(problems: Problems, source: Source, faults: Mapping[str, str]) -> None:
    """`faults` has a reason for each bad file. If it is empty, the source's problem is cleared."""
    if not faults:
        problems.clear(source)
        return
    named = "; ".join(f"{path}: {faults[path]}" for path in islice(faults, _NAMED))
    rest = f"; and {len(faults) - _NAMED} more" if len(faults) > _NAMED else ""
    # A denied read decides the type, because its fix is the same for every file.
    is_denied = any(
        isinstance(why, ReadFault) and why.cause_type is CauseType.PERMISSION_DENIED for why in faults.values()
    )
    problems.report(source, f"cannot read {named}{rest}", CauseType.PERMISSION_DENIED if is_denied else CauseType.OTHER)
