"""The nodes in a snapshot, or in a copy of a state directory. The commands ask them through an ordinary client."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, closing, contextmanager
from copy import copy
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import click
import grpc
from google.protobuf.message import Message

from podresources_agent.cli import terminal
from podresources_agent.cli.render import nodes, words
from podresources_agent.cli.targets.answers import Answers, NoAnswerError
from podresources_agent.cli.targets.target import Fetch, Target
from podresources_agent.client import AgentError, Client, ClusterCause, ClusterError, UnavailableError, calls
from podresources_agent.server.handlers import REFUSALS, Context, status_of
from podresources_agent.server.replay import Replay
from podresources_agent.snapshots.archive import Archive, Missing, SnapshotError, reading
from podresources_agent.snapshots.saved import SavedNode, load_node
from podresources_agent.snapshots.state_dir import is_state_dir, open_state_dir

T = TypeVar("T")

# An open node can have a file descriptor, and its history in memory.
_NODES_KEPT_OPEN = 8


@contextmanager
def _as_usage_error(path: Path) -> Iterator[None]:
    try:
        with reading(path):
            yield
    except SnapshotError as error:
        raise click.UsageError(f"--from: {error}") from None


class SnapshotFile:
    """What --from names. The one node of a state directory has the empty name."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path, self.archive, self.warning = path, None, ""
        self.missing: dict[str, AgentError] = {}
        with _as_usage_error(path):
            if path.exists() and not (path.is_file() or path.is_dir()):
                raise SnapshotError(f"{path} is not a regular file: save the snapshot in one first")
            if is_state_dir(path):
                node = stack.enter_context(open_state_dir(path))
                self.load: Callable[[str], SavedNode] = lambda name: node
                self.warning = node.warning
                times = {"": node.facts.timeline.wall(node.facts.time)}
            else:
                archive = self.archive = stack.enter_context(closing(Archive(path)))
                numbers = {each.name: number for number, each in enumerate(archive.nodes)}
                self.load = lambda name: load_node(archive, numbers[name])
                times = dict(archive.nodes)
                self.missing = {each.node: _failure(each) for each in archive.missing}
            self.times = {name: datetime.fromtimestamp(time, UTC).astimezone() for name, time in times.items()}
        self.replay = lru_cache(_NODES_KEPT_OPEN)(self._replay)

    def __str__(self) -> str:
        return str(self.path)

    def end_of(self, names: Collection[str]) -> datetime:
        """Each node is saved at a time of its own. Return the earliest, up to which all of these are on record."""
        return min([self.times[name] for name in names if name in self.times] or self.times.values())

    def _replay(self, name: str) -> Replay:
        return Replay(self.load(name), self.times[name].timestamp())


def _failure(missing: Missing) -> AgentError:
    if missing.reason in ClusterCause.__members__:
        return ClusterError(ClusterCause[missing.reason], missing.message, missing.fix)
    return (UnavailableError if missing.reason == "UNAVAILABLE" else AgentError)(missing.message)


class Snapshots(Target):
    def __init__(self, source: SnapshotFile, names: Sequence[str], output: str | None, *, all_nodes: bool) -> None:
        super().__init__(output)
        self.source, self.end, known = source, source.end_of(names), sorted({*source.times, *source.missing})
        if names and not source.archive:
            raise click.UsageError("a state directory has one node and does not record its name, so leave out --node")
        self._names = sorted(set(names)) or known
        if unknown := [name for name in self._names if name not in known]:
            raise click.UsageError(f"{source.path} has no node {unknown[0]}, only {words.abridged(known, 200)}")
        self.is_many = len(self._names) > 1 or bool(
            not names and source.archive and (all_nodes or source.archive.is_many)
        )
        self.node = "" if self.is_many else self._names[0]
        self.names_nodes = bool(source.archive and source.archive.is_many)

    def announce(self) -> None:
        source = self.source
        when = source.end_of(self._names)
        what = f"the snapshot of {self.node or words.count(len(self._names), 'node')}"
        terminal.note(f"From {what if source.archive else 'the state directory'} at {when.isoformat('T', 'seconds')}:")
        if source.warning:
            terminal.warn(source.warning)

    def warn_if_after_end(self, until: datetime | None) -> Collection[str]:
        times = self.source.times
        if early := [name for name in self._names if until and times.get(name, until) < until]:
            of = f" of {nodes.named(early, wide=self.is_wide)}" * self.is_many
            terminal.warn(f"the snapshot{of} was taken before --until, so the rest of the period is not on record")
        return early

    def narrow_to(self, node: str) -> None:
        if self.is_many:
            self.node, self._names, self.is_many = node, [node], False

    def only(self, node: str) -> Self:
        (narrow := copy(self)).narrow_to(node)
        return narrow

    def connect(self) -> Client:
        if self.is_many:
            raise click.UsageError(f"{self.source.path} has several nodes: pick one with --node")
        try:
            return self._client(self.node)
        except AgentError as error:
            raise NoAnswerError(f"the snapshot lacks the node {self.node}: {error}") from None

    def ask_again(self, nodes: Collection[str], call: Callable[[Client], T]) -> dict[str, T]:
        if not self.is_many:
            return super().ask_again(nodes, call)
        return {node: result for node, result in self._each(nodes, call) if not isinstance(result, AgentError)}

    def gather(self, fetch: Fetch[T]) -> Answers[T]:
        answers = Answers[T](self.output, is_many=True)
        for node, result in self._each(self._names, fetch):
            if isinstance(result, AgentError):
                answers.failures[node] = result
            else:
                answers.add(node, result)
        return answers

    def _each(self, nodes: Collection[str], call: Callable[[Client], T]) -> Iterator[tuple[str, T | AgentError]]:
        for node in nodes:
            try:
                yield node, call(self._client(node))
            except AgentError as error:
                yield node, error

    def _client(self, node: str) -> Client:
        if node not in self.source.times:
            raise self.source.missing.get(node) or UnavailableError("it was not asked when the snapshot was taken")
        return Client(_Route(self.source, node))


class _Route:
    """An AgentRoute that is its own channel, and calls the node's Replay."""

    timeout = calls.TIMEOUT_SECONDS

    def __init__(self, source: SnapshotFile, node: str) -> None:
        self._source, self.node = source, node
        self._headers: Sequence[tuple[str, str]] = ()

    @contextmanager
    def channel(self) -> Iterator[grpc.Channel]:
        yield cast(grpc.Channel, self)

    def unary_unary(self, method: str, response_deserializer: Callable[[bytes], Message], **_: object) -> Any:
        return partial(self._call, method.rpartition("/")[2], response_deserializer)

    unary_stream = unary_unary

    def _call(self, name: str, decode: Callable[[bytes], Message], request: Message, **_: object) -> Message:
        self._headers = ()
        with _as_usage_error(self._source.path):
            try:
                return decode(asyncio.run(self._source.replay(self.node).answer(name, request, cast(Context, self))))
            except REFUSALS as error:
                code, details = status_of(error)
        headers = grpc.aio.Metadata(*self._headers)
        raise calls.translate_status(grpc.aio.AioRpcError(code, headers, grpc.aio.Metadata(), details))

    async def send_initial_metadata(self, headers: Sequence[tuple[str, str]]) -> None:
        self._headers = headers

    def retry_delay(self) -> float:
        return 0

    def async_channel(self) -> AbstractAsyncContextManager[grpc.aio.Channel]:
        raise NotImplementedError("the commands use only the blocking client")

    def close(self) -> None:
        """The source closes the file."""

    async def aclose(self) -> None:
        """The source closes the file."""
