"""Jobs that outlive a test, so that many checks share one start of MPI and one import of each library.

Run as a module, this file is a rank of such a job. Between checks it sleeps on a socket.
"""

import gc
import os
import socket
import sys
import tempfile
import time
import traceback
import warnings
from multiprocessing.connection import Client, Connection, wait
from pathlib import Path

import numpy as np
import pytest

import boxing as bx
from tests.launch import ROOT, finish, start, stop, turn

# Taken before any test can patch it.
ENVIRONMENT = dict(os.environ)
jobs = {}


def on_ranks(ranks, check, *arguments, timeout=120):
    """Call `check(*arguments)` on each rank of the shared job of that size, and list what the ranks return.

    `check` is a module-level function that undoes its patches. If it fails, the next check gets a new job.
    """
    with turn(ranks):
        job = jobs.pop(ranks, None) or SharedJob(ranks)
        try:
            results = job.call(check, arguments, timeout)
        except BaseException:
            job.close(failed=True)
            raise
        jobs[ranks] = job
    return results


def close_all():
    while jobs:
        jobs.popitem()[1].close()


class SharedJob:
    def __init__(self, ranks):
        self.folder = tempfile.TemporaryDirectory()
        self.log, address = Path(self.folder.name, "log"), f"{self.folder.name}/socket"
        self.ranks, self.links = ranks, []
        self.listener = socket.create_server(address, family=socket.AF_UNIX, backlog=ranks)
        with self.log.open("a") as output:
            env = dict.fromkeys(os.environ) | ENVIRONMENT
            self.process = start(ranks, "-m", __name__, address, env=env, cwd=ROOT, output=output)

    def call(self, check, arguments, timeout):
        deadline, results = time.monotonic() + timeout, {}
        self.log.write_text("")
        while len(self.links) < self.ranks:
            self.wait([self.listener], deadline)
            self.links.append(Connection(self.listener.accept()[0].detach()))
        for link in self.links:
            link.send((check, arguments))
        while len(results) < self.ranks:
            link = self.wait(self.links, deadline)
            try:
                rank, failure, result = link.recv()
            except (EOFError, OSError):
                raise AssertionError(f"a rank died:\n{self.log.read_text()}") from None
            assert not failure, f"on rank {rank} of {self.ranks}:\n{failure}\n{self.log.read_text()}"
            results[rank] = result
        return [results[rank] for rank in range(self.ranks)]

    def wait(self, sources, deadline):
        while not (ready := wait(sources, 0.5)):
            assert self.process.poll() is None, f"the job ended:\n{self.log.read_text()}"
            assert time.monotonic() < deadline, f"the job still ran at its timeout:\n{self.log.read_text()}"
        return ready[0]

    def close(self, failed=False):
        with self.folder:
            if failed:
                stop(self.process)
            for link in [*self.links, self.listener]:
                link.close()
            assert failed or finish(self.process, 30, check=False).returncode == 0, self.log.read_text()


def serve(address):
    with Client(address) as link:
        rank = bx.rank()
        while True:
            try:
                check, arguments = link.recv()
            except EOFError:
                return
            try:
                with np.errstate(), warnings.catch_warnings():
                    link.send((rank, None, check(*arguments)))
            except (Exception, pytest.fail.Exception):
                link.send((rank, traceback.format_exc(), None))
            # So that the next check finds no plan of this one's.
            gc.collect()


if __name__ == "__main__":
    serve(sys.argv[1])
