"""This tells each of kubelet's policies with where it came from, or why it is unknown."""

from collections.abc import Iterator

from podresources_agent.cli.doctor.fixes import fix_for
from podresources_agent.cli.render.doctor import Diagnosis, Level
from podresources_agent.cli.render.policies import LABELS, origin
from podresources_agent.model.causes import CauseType
from podresources_agent.model.cpulist import format_cpu_list
from podresources_agent.model.policies import Basis, Policies
from podresources_agent.settings.schema import Settings


def examine_policies(policies: Policies, settings: Settings) -> Iterator[Diagnosis]:
    findings = policies.findings()
    groups: dict[tuple[Basis, str], list[str]] = {}
    for name, label in LABELS.items():
        value, basis, detail = findings[name]
        if name == "reserved_cpu_ids":
            value = format_cpu_list(value or ())
        elif isinstance(value, tuple):
            value = ",".join(map("=".join, value))
        groups.setdefault((basis, detail), []).append(
            label if basis is Basis.UNKNOWN else f"{label} {value or 'unset'}"
        )
    for (basis, detail), entries in groups.items():
        text = f"{', '.join(entries)} {origin(basis, detail)}"
        if basis is Basis.UNKNOWN:
            fix = fix_for(
                "kubelet-configz" if settings.kubelet_configz else "kubelet-config", CauseType.OTHER, settings
            )
            yield Diagnosis(
                Level.NOTE,
                "policies",
                text,
                "fit answers 'cannot tell' for pods whose admission depends on these policies",
                fix,
            )
        else:
            yield Diagnosis(Level.OK, "policies", text)
