"""From a graph to a plan."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from boxing import rehearsal
from boxing.errors import DTypeError, GraphError
from boxing.graph import Graph
from boxing.ir import Literal, Node, Program, Value
from boxing.ir.program import ancestors
from boxing.ir.rewriting import Producers, Replacement, new_node, rewrite
from boxing.ir.structure import Assign, Input, Sink, To, Variable
from boxing.passes.cached import compilation_of
from boxing.passes.options import Options, parse_options
from boxing.passes.pipeline import SWITCHES
from boxing.passes.retries import Compilation
from boxing.passes.sharding.search.auto import with_layouts_of
from boxing.plan import Plan
from boxing.schedule.compiled import Compiled


def compile(graph: Graph, **options: Any) -> Plan:
    """Plan a graph's computation and communication. Needs no MPI, and leaves the graph as it was.

    The options are optimize, disable, bucket_bytes, topology, memory_limit, implicit, reduce_avg, reduce_dtype
    and reproducible.
    """
    if not isinstance(graph, Graph):
        raise DTypeError(f"compile takes a bx.Graph, not {type(graph).__name__}. Record the work in one first.")
    parsed, program = checked_options(options), graph.program
    if not any(isinstance(node.op, Sink) for node in program):
        raise GraphError("this graph has no outputs and assigns nothing. Name a result with g.output(name, tensor).")
    meshes = [n.op.layout.mesh for n in program if isinstance(n.op, (Input, To, Sink)) and n.op.layout]
    whole_job = bool(meshes) and not any(mesh.ranks_were_chosen for mesh in meshes)
    plan = compile_program(program, parsed, graph.inits, whole_job)
    if rehearsal.current:
        rehearsal.current.note_plan(plan)
    return plan


def checked_options(given: dict[str, Any]) -> Options:
    """The keywords of `compile`, or an error that names the wrong one."""
    return parse_options({**given, **rehearsal.current.options} if rehearsal.current else given, SWITCHES)


def compile_program(
    program: Program, options: Options, inits: Mapping[str, Literal | Value] | None = None, whole_job: bool = False
) -> Plan:
    """Plan a recorded program, which needs no `Graph`.

    `inits` has its variables' first values. With `whole_job`, the plan loads only on exactly as many ranks as it uses.
    """
    inits = inits or {}
    compilation = compilation_of(program, options)
    return Plan(
        compilation,
        options,
        initial={name: init for name, init in inits.items() if isinstance(init, Literal)},
        initializer=_initializer(program, compilation, inits, options),
        whole_job=whole_job,
        recorded=program,
    )


def _initializer(
    recorded: Program, compilation: Compilation, inits: Mapping[str, Literal | Value], options: Options
) -> Compiled | None:
    """A program that assigns each variable with a lazy init. Where one init reads a variable, it reads its init."""
    lazy = {name: init for name, init in inits.items() if isinstance(init, Value)}
    if not lazy:
        return None
    # A compilation from disk has values of its own, so only its layouts for `mesh.auto()` are of use.
    program = with_layouts_of(compilation.stages["record"], recorded)
    variables = {node.op.key: node for node in program if isinstance(node.op, Variable)}
    starts = {variables[name].results[0]: init for name, init in lazy.items()}
    placed: dict[Value, Value] = {}
    assigns = []

    def read_init(node: Node, producers: Producers) -> Replacement | None:
        if not isinstance(node.op, Variable) or not (start := starts.get(node.results[0])):
            return None
        boxing = new_node(To(node.op.layout), [placed.get(start, start)], node)
        placed[node.results[0]] = boxing.results[0]
        assigns.append(Node(Assign(node.op.key, node.op.layout), boxing.results, (), node.source))
        return Replacement([boxing], boxing.results)

    needed = ancestors((*rewrite(program, read_init), *assigns), assigns)
    for node in needed:
        if isinstance(node.op, Input) and not (isinstance(node.op, Variable) and node.op.key in inits):
            raise GraphError(
                f'a variable\'s init depends on "{node.op.key}", which has no value when the plan is loaded. '
                "Build the init from constants, g.random and variables that have an init.",
                node.source,
            )
    initializing = (*(variables[name] for name in lazy), *needed)
    return compilation_of(initializing, Options(reproducible=options.reproducible)).compiled
