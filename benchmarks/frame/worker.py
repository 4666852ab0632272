"""One rank of a contestant's job. Between requests it is blocked on its socket, and uses no processor."""

import gc
import os
import resource
import time
import traceback
from multiprocessing.connection import Client


class Worker:
    def __init__(self):
        self.trials = {}
        self.iterations = 0

    def prepare(self, name, prepare, arguments):
        self.trials[name] = prepare(**arguments)
        self.check(name)
        return self.trials[name].facts

    def check(self, name):
        self.trials[name].check()

    def round(self, name, count, warm_up):
        """Seconds and page faults per iteration."""
        step, first = self.trials[name].step, self.iterations + 1
        self.iterations += count + 1
        if warm_up:
            step(first - 1)  # untimed: it refills the caches and lines the ranks up
        gc.disable()
        faults = page_faults()
        start = time.perf_counter()
        for i in range(first, first + count):
            step(i)
        seconds = time.perf_counter() - start
        faults = page_faults() - faults
        gc.enable()
        return seconds / count, faults / count

    def close(self, name):
        self.trials.pop(name).close()


def page_faults():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def serve():
    worker = Worker()
    with Client(os.path.join(os.environ["BENCHMARK_FOLDER"], "socket")) as driver:
        while True:
            try:
                method, *arguments = driver.recv()
                driver.send((None, getattr(worker, method)(*arguments)))
            except (EOFError, ConnectionError):
                return
            except Exception:
                driver.send((traceback.format_exc(), None))


if __name__ == "__main__":
    serve()
