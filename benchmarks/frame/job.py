"""The driver's end of one contestant's long-lived job."""

import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from benchmarks.frame.environments import ROOT

START_SECONDS = 60
REPLY_SECONDS = 300


class JobFailed(Exception):
    pass


class Job:
    def __init__(self, launcher):
        command = [*launcher.command(), "-m", "benchmarks.frame.worker"]
        self.launcher, self.ranks, self.failure = launcher, [], None
        self.folder = tempfile.TemporaryDirectory(prefix="boxing-bench-")
        self.log = Path(self.folder.name, "log")
        self.listener = socket.create_server(f"{self.folder.name}/socket", family=socket.AF_UNIX)
        variables = {"BENCHMARK_FOLDER": self.folder.name, "BENCHMARK_RANKS": str(launcher.ranks)}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=launcher.process_variables() | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def ask(self, *request):
        """Every rank's answer. After one failure the ranks may be out of step, so the job ends."""
        if not self.failure:
            try:
                return self._ask(request)
            except (EOFError, OSError):
                self.failure = f"the job ended: {self.log.read_text(errors='replace')[-2000:]}"
            except JobFailed as error:
                self.failure = str(error)
            self.process.terminate()
            self.process.wait()
        raise JobFailed(self.failure)

    def _ask(self, request):
        deadline = time.monotonic() + START_SECONDS
        while len(self.ranks) < self.launcher.ranks:
            if wait([self.listener], 0.1):
                self.ranks.append(Connection(self.listener.accept()[0].detach()))
            elif self.process.poll() is not None or time.monotonic() > deadline:
                raise EOFError
        for rank in self.ranks:
            rank.send(request)
        answers = {}
        while pending := [rank for rank in self.ranks if rank not in answers]:
            if not (ready := wait(pending, REPLY_SECONDS)):
                raise JobFailed(f"no answer to {request[0]} in {REPLY_SECONDS} s")
            error, answers[ready[0]] = ready[0].recv()
            if error:
                raise JobFailed(error)
        return list(answers.values())

    def close(self):
        for end in (*self.ranks, self.listener):
            end.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.terminate()
        self.process.wait()
        self.folder.cleanup()
