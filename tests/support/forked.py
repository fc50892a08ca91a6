"""Runs the command in a fork of a process that has already imported it. Imports are most of what a start costs."""

import multiprocessing
import os
import runpy
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
# What every `serve` imports, in its order. Importing gRPC starts no thread, so the fork is safe.
_CONTEXT.set_forkserver_preload([f"podresources_agent.{name}" for name in ("cli.main", "cli.serve", "daemon")])


class ForkedCommand:
    """As much of Popen as the tests use."""

    def __init__(self, arguments, log_path):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, log_path, dict(os.environ)), daemon=True)
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.poll()


def _run(arguments, log_path, environment):
    with open(log_path, "a") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module("podresources_agent", run_name="__main__")
