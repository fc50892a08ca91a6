"""What the nodes answered, which of them did not, and what that means for the exit code."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import click
from google.protobuf.message import Message

from podresources_agent.cli import terminal
from podresources_agent.cli.render import nodes, words
from podresources_agent.client import AgentError, ClusterError, UnavailableError, UnimplementedError

T = TypeVar("T")
Document = dict[str, Any]

NO_ANSWER, PARTIAL = 3, 4


class NoAnswerError(click.ClickException):
    exit_code = NO_ANSWER


class Answer(NamedTuple, Generic[T]):
    """What a command makes of one node's replies."""

    # This is kept until every node has answered, so it has only what the text and the exit code need.
    value: T
    # This is what -o json and -o yaml print. It is dropped for other formats.
    document: Message | Document | None = None
    stale: bool = False
    # These do not name the node, so that nodes with the same warning can share a line.
    warnings: Sequence[str] = ()


class Answers(Generic[T]):
    def __init__(self, output: str | None, *, is_many: bool) -> None:
        self._output, self._is_many = output, is_many
        self._values: dict[str, T] = {}
        self._documents: dict[str, Callable[[], Document]] = {}
        self.warnings: dict[str, Sequence[str]] = {}
        self.failures: dict[str, AgentError] = {}
        self.stale: set[str] = set()

    def add(self, node: str, answer: Answer[T]) -> None:
        self._values[node], self.warnings[node] = answer.value, answer.warnings
        if answer.stale:
            self.stale.add(node)
        if answer.document is not None and self._output in terminal.DOCUMENT_FORMATS:
            self._documents[node] = _packed(answer.document)

    @property
    def values(self) -> dict[str, T]:
        """The values in the order of their nodes. If only one node was asked, its key is empty: it needs no column."""
        return {node if self._is_many else "": self._values[node] for node in sorted(self._values)}

    @property
    def is_partial(self) -> bool:
        """A stale node counts as missing, because its answer may lack pods."""
        return self._is_many and bool(self.failures or self.stale)

    def show_document(self, only: Iterable[str] | None = None, **summary: object) -> None:
        """Print the one node's document, or else those of `only` these nodes, a summary, and what is missing."""
        chosen = sorted(self._documents) if only is None or not self._is_many else only
        documents = ({"node": node, **self._documents[node]()} for node in chosen)
        if not self._is_many:
            terminal.show_document(next(documents), self._output)
            return
        terminal.show_long_document("nodes", documents, self.missing() | summary, self._output)

    def missing(self) -> Document:
        failures = [failure_document(node, error) for node, error in sorted(self.failures.items())]
        return {"partial": self.is_partial, "failures": failures, "stale_nodes": sorted(self.stale)}

    def exit(self, code: int = 0, *, is_certain: bool = False) -> NoReturn:
        """End the command. A partial answer has its own code, unless no other node could change `code`."""
        if self._is_many:
            self.warn()
        sys.exit(PARTIAL if self.is_partial and not is_certain else code)

    def warn(self) -> None:
        """With many nodes, this comes after the output, where it stays on the screen."""
        is_wide = self._output == "wide"
        for line in nodes.remarks(self.warnings, wide=is_wide):
            terminal.warn(line)
        if self.stale:
            terminal.warn(f"{nodes.named(self.stale, wide=is_wide)}: {words.STALE}")
        warn_of_failures(self.failures, wide=is_wide)


def warn_of_failures(failures: Mapping[str, AgentError], *, wide: bool) -> None:
    for cause, names in nodes.alike({node: [str(error)] for node, error in failures.items()}).items():
        terminal.warn(f"no answer from {nodes.named(names, wide=wide)}: {cause}")


def failure_document(node: str, error: AgentError) -> Document:
    if isinstance(error, ClusterError):
        return {"node": node, "reason": error.cause.name, "message": error.message, "fix": error.fix}
    if isinstance(error, UnimplementedError):
        return {"node": node, "reason": "OLDER_RELEASE", "message": str(error), "fix": "upgrade the agent"}
    reason = "UNAVAILABLE" if isinstance(error, UnavailableError) else "REFUSED"
    return {"node": node, "reason": reason, "message": str(error), "fix": ""}


def _packed(document: Message | Document) -> Callable[[], Document]:
    """Keep a document as bytes until it is printed. As objects, those of a large cluster would take gigabytes."""
    if isinstance(document, Message):
        kind, data = type(document), document.SerializeToString()
        return lambda: terminal.as_document(kind.FromString(data))
    import json

    text = json.dumps(document)
    return lambda: json.loads(text)
