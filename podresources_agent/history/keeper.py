"""Runs the one thread that owns the database. It saves a change within 0.7 s, and answers questions in turn.

No event ever waits for that thread. A state directory that fails is a problem and no more: the backlog keeps what
could not be saved, and while no file is open, a database in memory answers the questions.
"""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from podresources_agent.history.backlog import Backlog
from podresources_agent.history.clock import Clock
from podresources_agent.history.database import Database, Limits, Present
from podresources_agent.history.directory import StateDirectory, failures
from podresources_agent.history.errors import HistoryUnavailableError, StorageError
from podresources_agent.history.progress import DATABASE
from podresources_agent.history.queries import Past
from podresources_agent.history.recorder import Recorder
from podresources_agent.history.records import Cause, Gap, Mark
from podresources_agent.logs import Problems, Source, log
from podresources_agent.model.labels import LabelFilter
from podresources_agent.settings.schema import Settings
from podresources_agent.tuning import quick_turns

if TYPE_CHECKING:
    from podresources_agent.history.export import Export, Page

T = TypeVar("T")

STATE_DIR = Source("state-dir", "history is kept only in memory, and a restart loses it")

_TICK_SECONDS = 0.7
# This is just over half of the default poll interval, so on an idle node every other tick shares a poll's wake-up.
_IDLE_TICK_SECONDS = 0.9
_RETRY_SECONDS = 2.0
# Neither the start nor the end waits longer than this for the disk.
_PATIENCE_SECONDS = 3.0
# The thread is stuck once it has had one job for this many ticks, and has used less than this CPU time in each.
_STUCK_TICKS, _LEAST_CPU_SECONDS = 4, 0.005
_MEMORY_BYTES = 32 << 20


class Keeper:
    def __init__(self, settings: Settings, recorder: Recorder, clock: Clock, problems: Problems) -> None:
        self._settings, self._recorder, self._clock, self._problems = settings, recorder, clock, problems
        self._jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._job: object = None
        self._cpu_clock = time.CLOCK_PROCESS_CPUTIME_ID
        self._stuck_ticks = 0
        self._fault: StorageError | None = None
        # Only the thread uses the rest.
        self._directory: StateDirectory | None = None
        self._memory: Database | None = None
        # These records are not in the state directory yet.
        self._unsaved = Backlog()
        self._present: Present | None = None
        # A file that must not be used is not opened again until it has changed.
        self._refused: object = None
        self._retry_at = self._drop_at = 0.0

    async def __aenter__(self) -> None:
        """The state directory is opened before the first commit, so that pods keep their `held_since`."""
        # Python would wait at its exit for any other kind of thread, and so for a disk that hangs.
        threading.Thread(target=self._work, name="history", daemon=True).start()
        await asyncio.wait([self._submit(self._save)], timeout=_PATIENCE_SECONDS)
        self._report()

    async def __aexit__(self, *error: object) -> None:
        await asyncio.wait([self._submit(self._close)], timeout=_PATIENCE_SECONDS)

    async def run(self, tick: Callable[[], object], next_wake_up: Callable[[float], Awaitable[object]]) -> None:
        """`tick` reads the clock. The history vouches only for the time up to the latest tick."""
        job, cpu = self._job, 0.0
        while True:
            earliest = time.monotonic() + _TICK_SECONDS
            await next_wake_up(_IDLE_TICK_SECONDS)
            if (rest := earliest - time.monotonic()) > 0:
                await asyncio.sleep(rest)
            tick()
            if self._job is None:
                self._stuck_ticks = 0
                if self._settings.state_dir or self._recorder.backlog:
                    self._jobs.put(self._save)
            else:
                used = time.clock_gettime(self._cpu_clock)
                is_waiting = self._job is job and used - cpu < _LEAST_CPU_SECONDS
                job, cpu, self._stuck_ticks = self._job, used, self._stuck_ticks + 1 if is_waiting else 0
                with self._recorder.lock:
                    backlog = self._recorder.backlog
                    backlog.trim(self._settings.holder_history_size) if self._is_stuck else backlog.trim_frames()
            self._report()

    async def ask(self, question: Callable[[Past], T]) -> T:
        """Run the question in the thread. If the caller gives up, it is interrupted or never begun."""
        return await self._in_thread(partial(self._answer, question))

    async def export(self, time: float, observed_until: float, labels: LabelFilter) -> "tuple[Export, str]":
        """Begin to read the rows as they were at `time`. The text says why some may be missing."""
        from podresources_agent.history.export import Export

        def begin(is_abandoned: object) -> tuple[Export, str]:
            self._save()
            if not (database := self._database):
                raise HistoryUnavailableError(str(self._fault or "the agent had not recorded anything yet"))
            with self._reading():
                return Export(database, self._trial(database), time, observed_until, labels), self._caveat

        return await self._in_thread(begin)

    async def export_page(self, export: "Export") -> "Page | None":
        def read(is_abandoned: object) -> "Page | None":
            self._save()  # Otherwise the thread could be too busy for the tick's save.
            with self._reading():
                return export.next_page()

        return await self._in_thread(read)

    async def _in_thread(self, work: Callable[[Callable[[], bool]], T]) -> T:
        abandoned = threading.Event()
        if not self._is_stuck:
            answer = self._submit(partial(work, abandoned.is_set))
            try:
                while not (answer.done() or self._is_stuck):
                    await asyncio.wait([answer], timeout=_TICK_SECONDS)
                if answer.done():
                    return answer.result()
            finally:
                abandoned.set()
                answer.cancel()
        raise HistoryUnavailableError("the disk of the state directory does not answer")

    @property
    def _is_stuck(self) -> bool:
        return bool(self._settings.state_dir) and self._job is not None and self._stuck_ticks >= _STUCK_TICKS

    def _report(self) -> None:
        if self._is_stuck:
            self._problems.report(STATE_DIR, f"the disk of {self._settings.state_dir} does not answer")
        elif fault := self._fault:
            self._problems.report(STATE_DIR, str(fault), fault.cause_type)
        else:
            self._problems.clear(STATE_DIR)

    def _submit(self, work: Callable[[], T]) -> asyncio.Future[T]:
        future = Future[T]()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

        self._jobs.put(job)
        return asyncio.wrap_future(future)

    def _work(self) -> None:
        self._cpu_clock = time.pthread_getcpuclockid(threading.get_ident())
        while True:
            self._job = job = self._jobs.get()
            with quick_turns():
                job()
            self._job = None
            del job  # It refers to its answer, which can be large.

    def _answer(self, question: Callable[[Past], T], is_abandoned: Callable[[], bool]) -> T:
        gap, database = self._save(), self._database
        assert database
        with self._reading(), self._trial(database):
            return question(Past(database, self._clock.timeline, gap, self._caveat, is_abandoned))

    @property
    def _database(self) -> Database | None:
        return self._directory.database if self._directory else self._memory

    @property
    def _caveat(self) -> str:
        return str(self._fault) if self._fault and not self._directory else ""

    def _trial(self, database: Database) -> AbstractContextManager[None]:
        unsaved = self._unsaved if self._directory else Backlog()
        return database.trial(unsaved, self._present) if self._present else nullcontext()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        directory = self._settings.state_dir
        try:
            with failures("read", directory / DATABASE) if directory else nullcontext():
                yield
        except StorageError as error:
            if error.is_final:
                self._fail(error)
            raise

    def _save(self) -> Gap | None:
        """Return the gap that was open when the records were taken."""
        settings, recorder, began_at = self._settings, self._recorder, time.monotonic()
        may_try = settings.state_dir is not None and began_at >= self._retry_at
        if may_try and not self._directory:
            self._attempt(self._open)
        with recorder.lock:
            if recorder.started_at is None:
                return None
            new, gap, now = recorder.backlog, recorder.open_gap(), self._clock.ticked_at
            mark, recorder.backlog = Mark(recorder.observed_until(now), now), Backlog()
            lasting = recorder.pods_to_save(), self._clock.segments, recorder.lingering.holdings
            self._present = Present(recorder.started_at, mark, *lasting)
        if has_news := bool(settings.state_dir and new):
            self._unsaved += new
        if may_try and self._directory:
            self._attempt(partial(self._write, self._directory, self._present))
        if not self._directory:
            if not self._memory:
                limits = Limits(_MEMORY_BYTES, rows=settings.holder_history_size)
                self._memory = Database.in_memory(limits, self._clock.start.offset)
                new = replace(self._unsaved) if settings.state_dir else new
            self._store(self._memory, new, self._present)
        if self._fault and has_news:
            self._unsaved.trim(settings.holder_history_size)
        return gap

    def _attempt(self, step: Callable[[], None]) -> None:
        began_at = time.monotonic()
        try:
            step()
        except Exception as error:
            # A fault of our own must not stop the daemon either, and says nothing about the file.
            self._fail(error if isinstance(error, StorageError) else StorageError(f"cannot save: {error!r}"))
            self._retry_at = time.monotonic() + min(60, max(_RETRY_SECONDS, 4 * (time.monotonic() - began_at)))

    def _open(self) -> None:
        settings, recorder = self._settings, self._recorder
        if not settings.state_dir or (self._refused and self._refused == self._fingerprint()):
            return
        limits = settings.state_max_size, settings.state_max_age
        directory = StateDirectory(settings.state_dir, *limits, self._clock.start, settings.labels or ())
        self._directory, self._memory, self._fault = directory, None, None
        if directory.observed_until is not None:
            with recorder.lock:
                recorder.backlog, self._unsaved = self._unsaved + recorder.backlog, Backlog()
                self._clock.resume(directory.segments, has_rebooted=directory.has_rebooted)
                recorder.resume(dict(directory.database.pods), directory.recent, directory.observed_until)
        log.info("history is kept in %s", directory.path)

    def _write(self, directory: StateDirectory, present: Present) -> None:
        database = directory.database
        with failures("write", directory.path):
            directory.require_same_file()
            if not self._store(database, self._unsaved, present) and database.saved:
                try:
                    directory.beat(database.saved, present.mark)
                except OSError:
                    database.save(self._unsaved, present)
        self._fault = None

    def _store(self, database: Database, backlog: Backlog, present: Present) -> bool:
        """Return False if there was nothing to save."""
        if has_news := not database.has_all(backlog, present):
            database.save(backlog, present)
        began_at = time.monotonic()
        self._drop_at = 0.0 if has_news else self._drop_at
        # Dropping must not hold up the next save.
        while self._drop_at <= time.monotonic() < began_at + _TICK_SECONDS / 4:
            if not database.drop_oldest(present.mark.time):
                self._drop_at = time.monotonic() + min(database.limits.age / 10, 3600)
        return has_news

    def _fail(self, error: StorageError) -> None:
        self._fault = error
        if error.is_final:
            directory, self._directory = self._directory, None
            if directory:
                directory.close()
                if (saved := directory.database.saved) and self._present:
                    self._unsaved.gaps.append(Gap(self._present.started_at, saved.time, Cause.NOT_SAVED))
                    self._unsaved.frames.insert(0, directory.database.frame)
            self._refused, self._retry_at = self._fingerprint(), time.monotonic() + _RETRY_SECONDS

    def _close(self) -> None:
        self._retry_at = 0.0
        self._save()
        if self._directory:
            if self._present:
                with suppress(sqlite3.Error):
                    self._directory.database.save(self._unsaved, self._present)  # The heartbeat is not synced.
            self._directory.close()

    def _fingerprint(self) -> object:
        with suppress(OSError):
            file = self._settings.state_dir and (self._settings.state_dir / DATABASE).stat()
            return file and (file.st_ino, file.st_mtime_ns, file.st_size)
        return None
