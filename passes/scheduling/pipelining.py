"""Order the tasks of a pipeline, with a clock and a memory count for each stage.

Of the urgent tasks that are ready, a stage takes the one that a one-forward-one-backward (1F1B) schedule has first.
Where none is ready, or memory is short, it runs weight gradients, as zero-bubble schedules do. Any order that
respects the data is correct, so the estimates here affect only speed.
"""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import replace
from itertools import islice

from boxing.cost.model import Topology, is_free, is_view, link_of
from boxing.ir import Node, Program, Value
from boxing.ir.program import Links, link
from boxing.ir.structure import Input, Sink
from boxing.passes.scheduling.micro_batches import Stage, Task, find_tasks, is_hand_over, stage_of, stage_on
from boxing.passes.scheduling.topological import assumed_seconds, is_heavy
from boxing.schedule.collective import Collective

PATIENCE = 0.5
"""A stage waits for a more urgent task that arrives within this share of what it would run instead."""


def schedule_pipeline(program: Program, topology: Topology, frugal: bool = False) -> Program:
    """Programs with no loop over micro-batches, or too little work to repay its messages, stay as they are.

    If `frugal`, no weight gradient is put off, as its operands would have to be held or made twice.
    """
    if sum(map(is_hand_over, program)) < 2:
        return program
    links = link(program)
    tasks = find_tasks(program, links, frugal)
    seconds = {node: assumed_seconds(node, topology) for task in tasks for node in task.nodes}
    if not tasks or not _is_worthwhile(tasks, seconds, topology):
        return program
    order = _Scheduler(tasks, links, seconds).run()
    rounds = _rounds(tasks, links)
    return (
        *(node for node in program if isinstance(node.op, Input)),
        *(replace(n, op=replace(n.op, round=rounds[n])) if isinstance(n.op, Collective) else n for n in order),
        *(node for node in program if isinstance(node.op, Sink)),
    )


def is_pipelined(node: Node) -> bool:
    """Whether it is a hand-over that `schedule_pipeline` has placed."""
    return isinstance(node.op, Collective) and node.op.round > 0 and is_hand_over(node)


def _is_worthwhile(tasks: list[Task], seconds: dict[Node, float], topology: Topology) -> bool:
    """Whether the work that could run side by side outweighs the latencies that fused hand-overs would save."""
    work: dict[Stage, float] = {}
    latency = 0.0
    for task in tasks:
        for node in task.nodes:
            if isinstance(node.op, Collective) and is_hand_over(node):
                latency = max(latency, link_of(node.op.pattern, topology)[0])
            else:
                work[task.stage] = work.get(task.stage, 0.0) + seconds[node]
    return sum(work.values()) - max(work.values(), default=0.0) > latency * (tasks[-1].micro_batch + 1)


def _rounds(tasks: list[Task], links: Links) -> dict[Node, int]:
    """Collectives may fuse within a task. Hand-overs must also have no work between them, and go to one task."""
    task_of = {node: number for number, task in enumerate(tasks) for node in task.nodes}
    numbers: dict[tuple[int, ...], int] = {}
    rounds = {}
    for number, task in enumerate(tasks):
        steps = 0
        for node in task.nodes:
            key: tuple[int, ...] = (number,)
            if is_hand_over(node):
                readers = [task_of[reader] for reader in links.consumers[node.results[0]] if reader in task_of]
                key = number, steps, min(readers, default=-1)
            elif not is_free(node):
                steps += 1
            if isinstance(node.op, Collective):
                rounds[node] = numbers.setdefault(key, len(numbers) + 1)
    return rounds


class _Activations:
    """Counts on each stage the bytes that one task leaves for another of the same micro-batch."""

    def __init__(self, tasks: list[Task], links: Links) -> None:
        task_of = {node: task for task in tasks for node in task.nodes}
        root: dict[Value, Value] = {}
        readers: dict[Value, list[Task]] = {}
        for task in tasks:
            for node in task.nodes:
                for arg in node.args:
                    readers.setdefault(root.get(arg, arg), []).append(task)
                if is_view(node):
                    root[node.results[0]] = root.get(node.args[0], node.args[0])
        self.live: Counter[Stage] = Counter()
        self.growth: Counter[Task] = Counter()
        self._root, self._unread, self._kept = root, Counter[Value](), dict[Value, Stage]()
        forward: Counter[tuple[Stage, int]] = Counter()
        for value, reading in readers.items():
            maker, last = task_of.get(links.producer[value]), reading[-1]
            if maker is None or maker.micro_batch != last.micro_batch:
                continue
            first = maker if maker.stage == last.stage else reading[0]
            if first is not last:
                self._unread[value], self._kept[value] = len(reading), last.stage
                self.growth[first] += value.shard_bytes
                self.growth[last] -= value.shard_bytes
                if first.is_forward:
                    forward[last.stage, last.micro_batch] += value.shard_bytes
        self.of_micro_batch = max(forward.values(), default=0)
        """What a forward pass leaves, on the stage where that is most."""

    def count(self, node: Node) -> None:
        for result in node.results:
            if result in self._kept:
                self.live[self._kept[result]] += result.shard_bytes
        for arg in node.args:
            if (value := self._root.get(arg, arg)) in self._kept:
                self._unread[value] -= 1
                if not self._unread[value]:
                    self.live[self._kept[value]] -= value.shard_bytes


class _Scheduler:
    """The first unfinished task of the oldest micro-batch can always run, so the schedule is never stuck."""

    def __init__(self, tasks: list[Task], links: Links, seconds: dict[Node, float]) -> None:
        self.links, self.seconds = links, seconds
        self.heavy = {node for node in seconds if is_heavy(node)}
        self.memory = _Activations(tasks, links)
        self.left = {task: deque(task.nodes) for task in tasks}
        self.queues: dict[Stage, deque[Task]] = {}
        """Each stage's unfinished tasks, oldest first."""
        for task in tasks:
            self.queues.setdefault(task.stage, deque()).append(task)
        hand_overs = [node for task in tasks if task.is_urgent for node in task.nodes if is_hand_over(node)]
        self.receiver = {node: stage_on(node.results[0].layout.mesh) for node in seconds if is_hand_over(node)}
        self.window = len({*map(stage_of, hand_overs), *map(self.receiver.__getitem__, hand_overs)})
        """How many micro-batches a stage may have open: one for each stage keeps them all busy."""
        self.clock = dict.fromkeys(self.queues, 0.0)
        self.ends: dict[Node, float] = {}
        """When each node that has been placed is over, in the order placed."""
        self.turns: dict[Node, float] = {}
        """Hand-overs go in the one global order by their times. The work between them stays together, to be fused."""

    def run(self) -> list[Node]:
        choices = {stage: self._choose(stage) for stage in self.queues}
        while ready := [choice for choice in choices.values() if choice]:
            start, task = min(ready, key=lambda choice: choice[0])
            changed = self._run(task, start)
            if not self.left[task]:
                self.queues[task.stage].remove(task)
                changed.update(stage for stage, choice in choices.items() if not choice or self._is_full(stage))
            for stage in changed & choices.keys():
                choices[stage] = self._choose(stage)
        assert len(self.ends) == len(self.seconds)
        return sorted(self.ends, key=self.turns.__getitem__)

    def _is_full(self, stage: Stage) -> bool:
        """Whether it has a hand-over that waits for room on another stage."""
        return any(self.left[task][0] in self.receiver for task in self._open_tasks(stage))

    def _open_tasks(self, stage: Stage) -> list[Task]:
        queue, found = self.queues[stage], []
        for task in queue:
            if task.micro_batch >= queue[0].micro_batch + self.window:
                break
            found.append(task)
        return found

    def _ready_at(self, node: Node, task: Task) -> float | None:
        """When its arguments are there, or None if that is not known yet or its receiver has no room."""
        if (queue := self.queues.get(self.receiver[node]) if node in self.receiver else None) and (
            task.micro_batch > queue[0].micro_batch + self.window
        ):
            return None
        makers = [maker for arg in node.args if (maker := self.links.producer[arg]) in self.seconds]
        # Starting before its data arrives would only make values that must then be held.
        if task.trigger:
            makers.append(task.trigger)
        if not all(maker in self.ends for maker in makers):
            return None
        return max(map(self.ends.__getitem__, makers), default=0.0)

    def _choose(self, stage: Stage) -> tuple[float, Task] | None:
        """The task to go on with, and when."""
        starts = {}
        for task in self._open_tasks(stage):
            if (ready := self._ready_at(self.left[task][0], task)) is not None:
                starts[task] = max(ready, self.clock[stage])
        if not starts:
            return None
        room = (self.window + 1) * self.memory.of_micro_batch - self.memory.live[stage]

        def rank(task: Task) -> tuple[int, ...]:
            if not task.is_urgent:
                return 1, task.micro_batch
            if self.memory.of_micro_batch and self.memory.growth[task] > max(room, 0):
                return 2, task.micro_batch
            return 0, 2 * task.micro_batch + task.due, task.due

        preferred = sorted(starts, key=rank)
        soonest = min(preferred, key=starts.__getitem__)
        deadline = starts[soonest] + PATIENCE * sum(self.seconds[node] for node in self._block(soonest))
        task = next(task for task in preferred if starts[task] <= deadline)
        return starts[task], task

    def _block(self, task: Task) -> list[Node]:
        """The most that runs at one go: all of an urgent task, and of another, up to its second heavy step."""
        left = self.left[task]
        heavy = (index for index, node in enumerate(left) if node in self.heavy)
        return list(islice(left, None if task.is_urgent else next(islice(heavy, 1, None), None)))

    def _run(self, task: Task, start: float) -> set[Stage]:
        """Places a block as far as it is ready. Gives the stages whose choice that may change."""
        changed, clock, turn = {task.stage}, start, start
        for node in self._block(task):
            ready = self._ready_at(node, task)
            if ready is None or ready > clock:
                break
            makers = [self.turns.get(self.links.producer[arg], 0.0) for arg in node.args]
            self.turns[node] = turn = clock if node in self.receiver else max([turn, *makers])
            self.ends[self.left[task].popleft()] = clock + self.seconds[node]
            if node not in self.receiver:
                clock += self.seconds[node]
            self.memory.count(node)
            changed.update(stage_of(reader) for result in node.results for reader in self.links.consumers[result])
        self.clock[task.stage] = clock
        return changed
