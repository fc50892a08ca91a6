"""Pod labels: which of them are collected, selectors over them, and their names in metrics."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_NAME = r"(?:[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9](?:[A-Za-z0-9_.-]*[A-Za-z0-9])?"
_VALUE = r"(?:[A-Za-z0-9](?:[A-Za-z0-9_.-]*[A-Za-z0-9])?)?"
_EXISTS = re.compile(rf"(?P<operator>!?) ?(?P<name>{_NAME})(?P<values>)")
_EQUALS = re.compile(rf"(?P<name>{_NAME}) ?(?P<operator>==?|!=) ?(?P<values>{_VALUE})")
_IS_IN = re.compile(rf"(?P<name>{_NAME}) (?P<operator>in|notin) ?\((?P<values>[^()]*)\)")

# The counter of held seconds has this label for the time in which no source of pods had described a pod.
UNKNOWN_LABELS = ("labels_unknown", "true")


class LabelFilter:
    """Matches label names against an allow-list, in which * stands for any text."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [re.compile(".*".join(map(re.escape, pattern.split("*")))) for pattern in patterns]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def allows(self, name: str) -> bool:
        return any(pattern.fullmatch(name) for pattern in self._patterns)


class Requirement(NamedTuple):
    """One term of a label selector. As in Kubernetes, a negated term also matches a pod that lacks the label."""

    name: str
    # None means that any value will do.
    values: tuple[str, ...] | None
    is_negated: bool

    def accepts(self, value: str | None) -> bool:
        """`value` is the pod's value of this label, or None if it lacks the label."""
        return (value is not None and (self.values is None or value in self.values)) != self.is_negated


def label_name(text: str) -> str:
    """Return the text, or raise ValueError if no label can have that name."""
    if not re.fullmatch(_NAME, text):
        raise ValueError(f"expected the name of a label, such as team or example.com/team, got {text!r}")
    return text


def parse_selector(text: str) -> tuple[Requirement, ...]:
    """Parse a selector as `kubectl get -l` takes it. Empty text matches every pod."""
    # A comma inside parentheses separates values, and not terms.
    terms = re.split(r",(?![^(]*\))", text) if text.strip() else []
    return tuple(_requirement(" ".join(term.split())) for term in terms)


def _requirement(term: str) -> Requirement:
    if match := _EXISTS.fullmatch(term) or _EQUALS.fullmatch(term) or _IS_IN.fullmatch(term):
        operator, values = match["operator"], tuple(map(str.strip, match["values"].split(",")))
        if all(re.fullmatch(_VALUE, value) for value in values):
            return Requirement(
                match["name"], None if operator in ("", "!") else values, operator in ("!", "!=", "notin")
            )
    raise ValueError(f"expected a label selector such as team=ml, 'team in (a,b)' or '!team', got {term!r}")


def metric_label(name: str) -> str:
    """The name of a pod label in a metric, such as label_example_com_team."""
    return "label_" + re.sub(r"[^A-Za-z0-9_]", "_", name)
