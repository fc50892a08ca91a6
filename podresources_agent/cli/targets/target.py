"""What a command needs of its target, and the simplest target: a socket."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from podresources_agent.cli import terminal
from podresources_agent.cli.targets.answers import Answer, Answers, NoAnswerError
from podresources_agent.client import Client, InvalidArgumentError

if TYPE_CHECKING:
    from podresources_agent.cli.targets.nodes import Nodes

T = TypeVar("T")
Fetch = Callable[[Client], Answer[T]]


class Target(ABC):
    # This follows from the options alone, so that the shape of the output never depends on the size of a cluster.
    is_many = False
    # This is the only node, if its name is known without asking it.
    node = ""
    # The user may not know which node an answer is from, so the output has to say.
    names_nodes = False
    # Some node's record ends at this time. Only a snapshot has an end.
    end: datetime | None = None

    def __init__(self, output: str | None) -> None:
        self.output = output
        self.wants_document = output in terminal.DOCUMENT_FORMATS
        self.is_wide = output == "wide"

    @abstractmethod
    def connect(self) -> AbstractContextManager[Client]:
        """Return a client of the only node."""

    def as_nodes(self) -> "Nodes | None":
        """Return this target if it is in a cluster. Unlike `isinstance`, this imports nothing."""
        return None

    def narrow_to(self, node: str) -> None:  # noqa: B027 (A socket has only one node.)
        """Ask only this node from now on."""

    def only(self, node: str) -> Self:
        """Return a target for one of the nodes."""
        return self

    def namespace(self, given: str) -> str:
        """Return the namespace to look in, which is empty for all of them."""
        return given

    def say_if_narrowed(self, given: str) -> None:
        """Say so if the user named no namespace and yet sees only one."""
        if not given and (namespace := self.namespace(given)):
            terminal.note(f"This covers only the context's namespace, {namespace}. Use -A for all namespaces.")

    def warn_if_after_end(self, until: datetime | None) -> Collection[str]:
        """Return the nodes whose record ends before `until`."""
        return ()

    def ask(self, fetch: Fetch[T], *, at: datetime | None = None) -> Answers[T]:
        """Call `fetch` with a client of each node. This raises an error unless some node answers."""
        if self.is_many:
            return self._ask_many(fetch, at)
        with self.connect() as client:
            answer = fetch(client)
            node = node_of(client) if self.wants_document else ""
        terminal.say_if_past(at)
        terminal.warn_if_stale(answer.stale)
        for warning in answer.warnings:
            terminal.warn(warning)
        answers = Answers[T](self.output, is_many=False)
        answers.add(node, answer)
        return answers

    def _ask_many(self, fetch: Fetch[T], at: datetime | None) -> Answers[T]:
        answers = self.gather(fetch)
        if not answers.values:
            if refusal := next((e for e in answers.failures.values() if isinstance(e, InvalidArgumentError)), None):
                raise refusal
            if self.wants_document:
                answers.show_document()
            answers.warn()
            raise NoAnswerError("no node answered")
        terminal.say_if_past(at)
        return answers

    def gather(self, fetch: Fetch[T]) -> Answers[T]:
        """Call `fetch` for each node, and print nothing. Of many nodes, one that fails is recorded."""
        answers = Answers[T](self.output, is_many=True)
        with self.connect() as client:
            answers.add(client.node, fetch(client))
        return answers

    def ask_again(self, nodes: Collection[str], call: Callable[[Client], T]) -> dict[str, T]:
        """Put a further question to some of the nodes that have answered. One that fails now is left out."""
        with self.connect() as client:
            return dict.fromkeys(nodes, call(client))


class Socket(Target):
    def __init__(self, path: Path, output: str | None) -> None:
        super().__init__(output)
        self._path = path

    def connect(self) -> Client:
        return Client(self._path)


def node_of(client: Client) -> str:
    return client.node or client.status().node_name
