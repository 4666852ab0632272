"""What the guards against hangs cost a small step: `run()`, beside the same steps with waits that never give up."""

from contextlib import ExitStack
from unittest.mock import patch

from benchmarks import exchange, mlp
from benchmarks.frame import MPICH, SIZES, Benchmark, Contestant


def bare_await(binder, step, origin):
    run_counter, stride, counter = binder._run_counter, binder._stride, binder._counters[step.peer]
    offset = step.mark - stride * (1 + step.previous_run)

    def await_peer():
        goal = run_counter.count * stride + offset
        while counter[0] < goal:
            pass

    return await_peer


def bare_finish(binder, entries, origin):
    requests, slots = binder._requests, [slot for slot, _ in entries]

    def finish():
        for slot in slots:
            requests[slot].Wait()

    return finish


def bare_run(exe):
    exe._run_counter.count += 1
    for call in exe._calls:
        call()


def with_boxing(workload, arguments, transport, guarded=True):
    import boxing as bx
    from boxing.runtime.transports.messages import MessageBinder
    from boxing.runtime.transports.shared import SignalBinder

    guarded_load = bx.Plan.load

    def load(plan):
        exe = guarded_load(plan, transport=transport)
        # Both forms find `run` on the instance, so that the look-up costs the same.
        exe.run = exe.run if guarded else bare_run.__get__(exe)
        return exe

    with ExitStack() as patches:
        patches.enter_context(patch.object(bx.Plan, "load", load))
        if not guarded:
            patches.enter_context(patch.object(SignalBinder, "_await", bare_await))
            patches.enter_context(patch.object(MessageBinder, "_finish", bare_finish))
        return workload(**arguments)


STEPS = {
    "all_reduce-4KiB": (exchange.with_boxing, {"kind": "all_reduce", "nbytes": SIZES["4KiB"]}),
    "mlp_small": (mlp.with_boxing, mlp.SMALL | {"parallel": "data"}),
}

BENCHMARKS = [
    Benchmark(
        "guards",
        "a small step, against the same with no timeouts and no watch on peers",
        {
            f"{name}-{transport}": {"workload": workload, "arguments": arguments, "transport": transport}
            for name, (workload, arguments) in STEPS.items()
            for transport in ("shared", "mpi")
        },
        [
            Contestant("boxing", with_boxing, (MPICH,)),
            Contestant("unguarded", with_boxing, (MPICH,), {"": {"guarded": False}}),
        ],
        targets={"unguarded": 1 / 1.05},
    )
]
