"""Steps the clock of a daemon, and makes its disk hang. Only a daemon that is started with `env` is affected."""

import fcntl
import os
import sqlite3
from contextlib import closing, contextmanager

# Python imports this at its start. gRPC keeps the real clock, because it compares its deadlines with that.
# A commit waits inside SQLite for a lock on a file, as it would wait for fsync.
SITE = """
import fcntl, os, sqlite3, sys, time
directory = os.path.dirname(__file__)

def stepped(real=time.time):
    is_ours = sys._getframe(1).f_globals["__name__"].startswith("podresources_agent")
    return real() + is_ours * float(os.readlink(directory + "/offset"))

def wait_for_disk(statement):
    if statement == "COMMIT":
        with open(directory + "/disk") as disk:
            fcntl.flock(disk, fcntl.LOCK_SH)

def connect(*arguments, real=sqlite3.connect, **options):
    connection = real(*arguments, **options)
    connection.set_trace_callback(wait_for_disk)
    return connection

time.time, sqlite3.connect = stepped, connect
"""


class Tampering:
    def __init__(self, directory, more_code=""):
        self.directory = directory / "tampering"
        self.directory.mkdir()
        (self.directory / "sitecustomize.py").write_text(SITE + more_code)
        (self.directory / "disk").touch()
        self.env = {"PYTHONPATH": f"{self.directory}:{os.environ.get('PYTHONPATH', '')}"}
        self.step_to(0)

    def step_to(self, seconds):
        """The daemon's clock is this far ahead of the real one from now on."""
        self.offset = seconds
        (self.directory / "new").symlink_to(str(seconds))
        (self.directory / "new").rename(self.directory / "offset")

    @contextmanager
    def hung_disk(self):
        with (self.directory / "disk").open() as disk:
            fcntl.flock(disk, fcntl.LOCK_EX)
            yield


def reboot(state):
    """Makes a stopped daemon's state directory look as if it were from an earlier boot."""
    (state / "heartbeat").unlink()
    with closing(sqlite3.connect(state / "history.db")) as db, db:
        db.execute("UPDATE progress SET boot_id = 'earlier', uptime = uptime + 5000")
