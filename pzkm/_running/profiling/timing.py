"""Timing a model in ONNX Runtime, and tracing each of the runtime's kernels back to the model's own nodes."""

from __future__ import annotations

import copy
import json
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pzkm._graph.document import Document, load
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.order import running_order, upstream
from pzkm._running.engines import OPTIMIZED_FILE, Settings
from pzkm._running.feeds import Values
from pzkm._running.runtime import Runtime
from pzkm._running.stages import Schedule
from pzkm._running.store import temporary_folder

# Each phase has at least and at most so many runs, and ends after so many seconds.
_PROFILED, _TIMED = (2, 9, 0.5), (5, 200, 1.0)
# The runtime names many kernels after a node, so a mark in each node's name leads back to it.
_MARK = re.compile(r"#pzkm(\d+)#")
# A kernel in its blocked layout is named after the tensor that it stands for.
_BLOCKED = re.compile(r"(_bn|_mul)?_nchwc.*")
# The profiler calls a kernel without a name by its operator and a number.
_NUMBERED = re.compile(r"_\d+$")


@dataclass
class Timing:
    #: The seconds of each run after warm-up, with the profiler off.
    runs: list[float]
    #: Of the time in kernels. Nodes without a kernel of their own are missing.
    shares: dict[Node, float] | None = None
    #: The operator that the runtime runs for a node.
    kernels: dict[Node, str] = field(default_factory=dict)
    #: The share that could not be traced to any node.
    untraced: float | None = None
    #: The subgraphs of which a kernel was seen to run.
    ran: set[Scope] = field(default_factory=set)
    notes: tuple[str, ...] = ()


def time_model(doc: Document, index: Index, inputs: Values, macs: Mapping[Node, int], runtime: Runtime) -> Timing:
    """Run the model with the runtime's default options. `macs` decide who gets the time of a fused kernel."""
    marked = copy.deepcopy(doc.proto)
    for number, node in enumerate(Index(marked).nodes()):
        node.proto.name += f"#pzkm{number}#"
    with (
        temporary_folder() as folder,
        runtime.load(doc.with_proto(marked).skeleton(), Settings(profile_folder=folder)) as session,
    ):
        if os.path.exists(optimized_path := os.path.join(folder, OPTIMIZED_FILE)):
            with load(optimized_path) as optimized:
                kernels = Index(optimized.proto)
        else:  # only the CPU provider saves the graph that it runs
            kernels = Index(marked)
        # Otherwise the system would write these weights to disk while the runs are timed.
        for name in {OPTIMIZED_FILE, "weights"} & set(os.listdir(folder)):
            os.unlink(os.path.join(folder, name))
        session.outputs(inputs)
        session.hold(inputs)
        session.repeat(*_PROFILED)
        profile = session.end_profiling()
        runs = session.repeat(*_TIMED)
        if profile is None:
            return Timing(runs, notes=(f"{runtime.title} does not say what each node takes.",))
        return replace(_traced(index, kernels, _kernel_durations(profile), macs, runs), notes=session.notes)


def _kernel_durations(path: str) -> dict[str, float]:
    """Return the median microseconds of each kernel, by name, without the first run."""
    with open(path, encoding="utf-8", errors="replace") as file:
        events = json.load(file, strict=False)
    first = next(event for event in events if event["name"] == "model_run")
    found = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time") and event["ts"] >= first["ts"] + first["dur"]:
            found[event["name"].removesuffix("_kernel_time")].append(event["dur"])
    # The profiler rounds down to whole microseconds.
    return {name: statistics.median(values) + 0.5 for name, values in found.items()}


def _traced(
    index: Index, optimized: Index, durations: dict[str, float], macs: Mapping[Node, int], runs: list[float]
) -> Timing:
    kernels = running_order(optimized.main)
    nodes = list(index.nodes())
    anchors = {kernel: _anchors(kernel, index, nodes) for kernel in kernels}
    # What the runtime has folded into a weight is no part of the kernel that reads it.
    schedule, folded = Schedule(index), {name for name, value in optimized.main.values.items() if value.is_weight}
    boundaries = {value for value in index.main.values.values() if schedule.is_constant(value) or value.name in folded}
    boundaries.update(value for values in anchors.values() for value in values)
    marks = (int(mark[1]) for mark in map(_MARK.search, durations) if mark and int(mark[1]) < len(nodes))
    ran = {scope for mark in marks for scope in nodes[mark].scope.outward()}
    seconds: dict[Node, float] = defaultdict(float)
    runs_as: dict[Node, tuple[float, str]] = {}
    parts: dict[Node, dict[Node, float]] = {}
    for kernel in kernels:
        if anchors[kernel]:
            parts[kernel] = _parts(anchors[kernel], boundaries, macs)
    # A kernel that the runtime has added, such as a change of layout, counts for the one that it serves.
    for kernel in reversed(kernels):
        readers = (reader for value in kernel.writes for reader in value.consumers)
        if kernel not in parts and (served := next(filter(parts.__contains__, readers), None)):
            parts[kernel] = parts[served]
    for kernel in kernels:
        writers = (value.producer for value in kernel.reads if value.producer is not None)
        if kernel not in parts and (served := next(filter(parts.__contains__, writers), None)):
            parts[kernel] = parts[served]
    names = _profiled_names(kernels, durations)
    for kernel, shares in parts.items():
        duration = durations.pop(names[kernel], 0.0)
        for node, share in shares.items():
            seconds[node] += duration * share
            runs_as[node] = max(runs_as.get(node, (0.0, "")), (duration, kernel.proto.op_type))
    # The time of a subgraph's nodes is part of that of the node which holds them.
    inner = {node.proto.name or node.proto.op_type for scope in optimized.scopes[1:] for node in scope.nodes}
    untraced = sum(time for name, time in durations.items() if inner.isdisjoint((name, _NUMBERED.sub("", name))))
    total = sum(seconds.values()) + untraced or 1.0
    shares = {node: value / total for node, value in seconds.items()}
    return Timing(runs, shares, {node: kind for node, (_, kind) in runs_as.items()}, untraced / total, ran)


def _profiled_names(kernels: list[Node], durations: Mapping[str, float]) -> dict[Node, str]:
    """Return what the profiler calls each kernel. Those from an operator's function body are told apart by order."""
    names = {kernel: kernel.proto.name for kernel in kernels}
    taken, numbered = set(names.values()), defaultdict(list)
    for name in reversed([name for name in durations if name not in taken]):
        numbered[_NUMBERED.sub("", name)].append(name)
    for kernel in kernels:
        if not names[kernel] and numbered[kernel.proto.op_type]:
            names[kernel] = numbered[kernel.proto.op_type].pop()
    return names


def _anchors(kernel: Node, index: Index, nodes: list[Node]) -> list[Value]:
    """Return the model's tensors that a kernel computes: first that of the node after which it is named."""
    main, name = index.main, kernel.proto.name
    mark = _MARK.search(name)
    named = nodes[int(mark[1])] if mark and int(mark[1]) < len(nodes) else None
    names = [value.name for value in named.writes] if named is not None and named.scope is main else []
    names += [_BLOCKED.sub("", name)] if _BLOCKED.search(name) else []
    found = (main.values.get(name) for name in (*names, *kernel.proto.output))
    return [value for value in found if value is not None and value.producer is not None]


def _parts(anchors: list[Value], boundaries: set[Value], macs: Mapping[Node, int]) -> dict[Node, float]:
    """Divide a kernel among the nodes that it replaces by their multiply-adds, or give it all to one."""
    producers = [value.producer for value in anchors if value.producer is not None]
    between, _ = upstream((value for node in producers for value in node.reads), stop=boundaries)
    heavy = {node: macs[node] for node in (*producers, *between) if macs.get(node)}
    total = sum(heavy.values())
    return {node: count / total for node, count in heavy.items()} or {producers[0]: 1.0}
