"""How to say something about many nodes in few lines."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from podresources_agent.cli.render.text import Line

K = TypeVar("K", bound=Hashable)

# Text names this many nodes in one place, and makes this many remarks, unless it is wide.
MOST_NAMES = 20
_MOST_REMARKS = 10


def rows(of_nodes: Mapping[str, Iterable[Line]]) -> Iterator[Line]:
    """Put each row's node in front of it."""
    return ((node, *row) for node, lines in of_nodes.items() for row in lines)


def alike(of_nodes: Mapping[str, Iterable[K]]) -> dict[K, list[str]]:
    """Map each thing to the nodes that have it, in the order of their names."""
    groups: dict[K, list[str]] = {}
    for node in sorted(of_nodes):
        for thing in dict.fromkeys(of_nodes[node]):
            groups.setdefault(thing, []).append(node)
    return groups


def named(nodes: Collection[str], *, wide: bool) -> str:
    names = sorted(nodes)
    if len(names) == 1:
        return f"node {names[0]}" if names[0] else "the node"
    shown = names if wide else names[:MOST_NAMES]
    rest = f" and {len(names) - len(shown)} more, which -o wide names" if len(shown) < len(names) else ""
    return f"{len(names)} nodes ({', '.join(shown)}{rest})"


def remarks(of_nodes: Mapping[str, Iterable[str]], *, wide: bool) -> Iterator[str]:
    """Yield each remark once, after its nodes. Those that concern the most nodes come first."""
    groups = sorted(alike(of_nodes).items(), key=lambda group: -len(group[1]))
    shown = groups if wide else groups[:_MOST_REMARKS]
    yield from (f"{named(nodes, wide=wide)}: {remark}" for remark, nodes in shown)
    if others := {node for _, nodes in groups[len(shown) :] for node in nodes}:
        yield f"{named(others, wide=wide)}: use -o wide to see more warnings"
