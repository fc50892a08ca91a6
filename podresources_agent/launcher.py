"""Starts a command in the agent's container, after ending the oldest commands that no longer fit in its memory.

Commands under `kubectl exec` share the daemon's memory limit, and without a terminal they outlive kubectl. The runtime
keeps their output open, so an abandoned command looks just like one that is being read, and only its age is a hint.

deploy/image/launch runs this file as a script, under a lock, with the arguments LOCK PROGRAM [ARGUMENT...]. A command
keeps one PID from that script to its program, and is known by a variable in its environment. So no state can go stale,
and no helper process is left for the daemon, which may be PID 1, to reap. Every command waits for this script, so it
imports little.
"""

import os
import signal
import sys
import time
from contextlib import suppress

_MIB = 1 << 20
# However large the memory limit, abandoned commands must not use up max-watchers or the pod's PIDs.
_MOST_COMMANDS = 16
_MARK = b"PODRESOURCES_COMMAND="
_EXIT_SECONDS = 5.0
_EXPLANATION = (
    "\npodresources-agent: this command was ended to make room for a newer one. Commands in the agent's container share"
    " the daemon's memory limit, so the oldest is ended first. For a long watch, use `kubectl podresources watch` or a"
    " pod of your own. To run more commands at once, raise resources.limits.memory.\n"
)
# Saves the cursor, leaves a live screen if there is one, and shows the cursor.
_RESTORE_TERMINAL = "\x1b7\x1b[?1049l\x1b[?25h"


def _is_in_container(pid: int) -> bool:
    """With hostPID, /proc has the whole node, but each container has a mount namespace of its own.

    A process that exits leaves the namespace after it has freed its memory.
    """
    try:
        return os.readlink(f"/proc/{pid}/ns/mnt") == os.readlink("/proc/self/ns/mnt")
    except OSError:
        return False


class _Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        with open(f"/proc/{pid}/status", "rb") as status:
            # The kernel can reclaim pages that are mapped from files, so only the others count.
            self.memory = sum(int(line.split()[1]) * 1024 for line in status if line.startswith(b"RssAnon:"))
        # This stays None for the daemon, and for whatever else the launcher did not start.
        self.launched_at: float | None = None
        with open(f"/proc/{pid}/environ", "rb") as environment:
            for variable in environment.read().split(b"\0"):
                if variable.startswith(_MARK):
                    uptime, reserved = variable.removeprefix(_MARK).split()
                    self.launched_at, self.memory = float(uptime), max(self.memory, int(reserved) * _MIB)


def _processes() -> list[_Process]:
    found = []
    for pid in filter(_is_in_container, map(int, filter(str.isdigit, os.listdir("/proc")))):
        with suppress(OSError):  # The process has just exited.
            found.append(_Process(pid))
    return found


def _surplus(processes: list[_Process], limit: int) -> list[_Process]:
    """Return the commands to end. Those that still wait for the lock count too, and the newest always stays.

    Commands get half of the memory that the daemon leaves. The other half is for the daemon's peaks, and for the
    processes with which the container runtime starts further commands.
    """
    room = (limit - sum(each.memory for each in processes if each.launched_at is None)) // 2
    commands = [each for each in processes if each.launched_at is not None]
    commands.sort(key=lambda each: (each.launched_at, each.pid), reverse=True)
    for newer, command in enumerate(commands):
        room -= command.memory
        if newer and (room < 0 or newer == _MOST_COMMANDS):
            return commands[newer:]
    return []


def _end(command: _Process) -> None:
    if not _is_in_container(command.pid):  # It may have exited since, and its PID may be in use elsewhere.
        return
    # If nobody reads the command's output, its pipe may be full, and the write must not wait.
    flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    with suppress(OSError), open(os.open(f"/proc/{command.pid}/fd/2", flags), "wb", buffering=0) as errors:
        errors.write(((_RESTORE_TERMINAL if errors.isatty() else "") + _EXPLANATION).encode())
    with suppress(ProcessLookupError):
        os.kill(command.pid, signal.SIGKILL)


def _make_room(limit: int) -> None:
    surplus = _surplus(_processes(), limit)
    # This process is among them if newer commands have filled the room while it waited for the lock.
    for command in sorted(surplus, key=lambda each: each.pid == os.getpid()):
        _end(command)
    deadline = time.monotonic() + _EXIT_SECONDS
    while any(_is_in_container(each.pid) for each in surplus) and time.monotonic() < deadline:
        time.sleep(0.01)


def main() -> None:
    lock, program, *arguments = sys.argv[1:]
    limit = os.environ["PODRESOURCES_MEMORY_LIMIT"]
    if not limit.isdecimal():
        print(f"podresources-agent: PODRESOURCES_MEMORY_LIMIT must be in bytes, and is {limit!r}", file=sys.stderr)
        sys.exit(2)
    _make_room(int(limit))
    # If memory runs out all the same, and the kernel kills only one process, it should pick a command.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    # The lock ends when the program starts. flock does not say which descriptor holds it.
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            if os.path.samefile(f"/proc/self/fd/{descriptor}", lock):
                os.set_inheritable(int(descriptor), False)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execv(program, [os.path.basename(program), *arguments])


if __name__ == "__main__":
    main()
