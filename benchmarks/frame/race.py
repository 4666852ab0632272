"""Interleaved rounds of one benchmark's contestants."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median

from benchmarks.frame.job import Job, JobFailed
from benchmarks.frame.spec import Form

FINALISTS = 2
WARM_UP_SECONDS = 0.1  # a longer iteration gains nothing from an untimed one before it
SLOW_SECONDS, SLOW_HEATS, SLOW_ROUNDS = 0.25, 1, 7  # the schedule of a case that has a longer iteration


@dataclass
class Entry:
    """One form in one case. Once it has failed, every further request does nothing."""

    form: Form
    job: Job | None = None
    error: str | None = None
    facts: dict = field(default_factory=dict)
    count: int = 1  # iterations in a round
    heats: list = field(default_factory=list)  # seconds per iteration, in the rounds that choose finalists
    seconds: list = field(default_factory=list)  # the same in the rounds that count
    faults: list = field(default_factory=list)
    warm_up: bool = False  # before the first round, the check has done it

    def ask(self, method, *arguments):
        if not self.error:
            try:
                return self.job.ask(method, self.form.variant, *arguments)
            except JobFailed as error:
                self.error = str(error)
        return []

    def prepare(self, arguments):
        contestant = self.form.contestant
        if ranks := self.ask("prepare", contestant.prepare, arguments | contestant.variants[self.form.variant]):
            self.facts = {name: max(facts[name] for facts in ranks) for name in ranks[0]}

    def round(self, duration, record):
        """Time one round as its slowest rank saw it, and size the next to last `duration`."""
        if ranks := self.ask("round", self.count, self.warm_up):
            seconds, faults = map(max, zip(*ranks))
            record.append(seconds)
            self.warm_up = seconds < WARM_UP_SECONDS
            self.faults.append(faults)
            self.count = max(1, round(duration / min(record[-3:])))


class Race:
    def __init__(self, forms, quick):
        self.forms, self.jobs = forms, {}
        self.heats, self.rounds, self.duration = (2, 7, 0.02) if quick else (4, 21, 0.04)
        self.order = random.Random(0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with ThreadPoolExecutor() as pool:
            list(pool.map(Job.close, self.jobs.values()))

    def run(self, arguments):
        entries = [self._enter(form) for form in self.forms]
        slow = False
        for entry in entries:
            entry.prepare(arguments)
            entry.round(self.duration / 4, first := [])
            slow |= sum(first) > SLOW_SECONDS
        heats, rounds = (SLOW_HEATS, SLOW_ROUNDS) if slow else (self.heats, self.rounds)
        for entry in self._interleaved(entries, heats):
            entry.round(self.duration / 4, entry.heats)
        finalists = self._finalists(entries)
        for entry in finalists:
            entry.count = max(1, round(self.duration / min(entry.heats)))
        for entry in self._interleaved(finalists, rounds):
            entry.round(self.duration, entry.seconds)
        for entry in finalists:
            entry.ask("check")
        for entry in entries:
            entry.ask("close")
        for key, job in list(self.jobs.items()):
            if job.failure or not job.launcher.warm:
                self.jobs.pop(key).close()
        return entries

    def _enter(self, form):
        key = form.contestant.name, form.launcher.name
        if key not in self.jobs:
            try:
                self.jobs[key] = Job(form.launcher)
            except (OSError, subprocess.CalledProcessError) as error:
                return Entry(form, error=f"could not start: {error}")
        return Entry(form, self.jobs[key])

    def _interleaved(self, entries, rounds):
        for _ in range(rounds):
            yield from self.order.sample(entries, len(entries))

    @staticmethod
    def _finalists(entries):
        by_contestant = {}
        for entry in sorted((e for e in entries if not e.error), key=lambda e: median(e.heats)):
            by_contestant.setdefault(entry.form.contestant.name, []).append(entry)
        return [entry for ranked in by_contestant.values() for entry in ranked[:FINALISTS]]
