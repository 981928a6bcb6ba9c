"""Taking a whole model through the opsets, one at a time, with its subgraphs and functions."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from onnx import ModelProto, defs

from pzkm._core.errors import PzkmError, quoted, warn
from pzkm._core.parallel import collector_paused
from pzkm._graph.check import check
from pzkm._graph.document import Document
from pzkm._graph.finding import inside, new_findings
from pzkm._graph.index import FunctionKey, Index, Node, Scope
from pzkm._graph.opset import legacy
from pzkm._graph.opset.adapters.layers import widen_mean_variance_normalization
from pzkm._graph.opset.inlining import inline_calls
from pzkm._graph.opset.ir_version import least_ir_version, set_ir_version
from pzkm._graph.opset.site import Conversion, Inexpressible, Site
from pzkm._graph.opset.step import adapt, changes
from pzkm._graph.types import shape_of

OLDEST = legacy.FIRST_MODERN


class OpsetError(PzkmError):
    """The target opset cannot express the model. The message names every node that stands in the way."""


@dataclass(frozen=True)
class _Refusal:
    node: Node
    message: str


def opset_of(model: ModelProto) -> int | None:
    """Return the version of ONNX's own operators that the model imports."""
    return {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}.get("ai.onnx")


def check_version(version: int) -> None:
    newest = defs.onnx_opset_version()
    if isinstance(version, bool) or not isinstance(version, int) or not OLDEST <= version <= newest:
        raise PzkmError(f"the opset must be from {OLDEST} to {newest}, the installed onnx's newest, not {version!r}")


def with_opset(doc: Document, version: int) -> Document:
    """Return the model in that opset, with the IR version to match. `doc` stays as it is, and shares its weights.

    Tensors and nodes keep their names. Only small constants are read. The result has been checked.
    """
    check_version(version)
    _check_training(doc.proto, version)
    inlined: set[FunctionKey] = set()
    with collector_paused(), _blaming_invalid_nodes(doc):
        while True:
            result = doc.copy()
            inline_calls(result, inlined)
            conversion = Conversion(result)
            refusals = _convert(conversion, version)
            # A body must suit all its calls. At each call by itself, the types and attributes are known.
            stuck = {refusal.node.scope.root for refusal in refusals}
            more = {key for key, body in conversion.graph.functions.items() if body in stuck} - inlined
            if not more:
                break
            inlined |= more
        conversion.graph.commit()
        causes = [refusal.message for refusal in refusals] or _new_errors(doc, result)
    if causes := list(dict.fromkeys(causes)):
        count = "1 node" if len(causes) == 1 else f"{len(causes):,} nodes"
        raise OpsetError("\n  ".join([f"opset {version} cannot express {count}:", *causes]))
    if inlined:
        names = ", ".join(sorted(quoted(name) for _, name, _ in inlined))
        warn(f"no single body suits every call in opset {version}, so these functions were inlined: {names}")
    return result


@contextmanager
def _blaming_invalid_nodes(doc: Document) -> Iterator[None]:
    """Adapters rely on valid nodes. The model is checked only when one fails, as most errors do not hinder them."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        errors = [finding.message for finding in check(doc) if finding.severity == "error"]
        if not errors:
            raise
        raise PzkmError("\n  ".join(["the model has errors, and its opset cannot be changed:", *errors])) from error


def _check_training(model: ModelProto, version: int) -> None:
    """A training step's graphs are not converted, so their operators must be the same in both opsets."""
    own = opset_of(model) or version
    for graph in (graph for step in model.training_info for graph in (step.initialization, step.algorithm)):
        for node in Index(ModelProto(graph=graph)).nodes():
            if not node.domain and changes(node.proto.op_type, own, version):
                raise OpsetError(f"{node.label} differs in opset {version}, and pzkm does not convert training_info")


def _new_errors(before: Document, after: Document) -> list[str]:
    errors = [finding for finding in check(after) if finding.severity == "error"]
    return [finding.message for finding in errors and new_findings(check(before), errors)]


def _convert(conversion: Conversion, target: int) -> list[_Refusal]:
    graph = conversion.graph
    set_ir_version(graph, max(graph.model.ir_version, 4))
    refused: dict[Node, _Refusal] = {}
    for root in (graph.main, *graph.functions.values()):
        version = root.opsets.get("", target)
        if not 1 <= version <= defs.onnx_opset_version():
            raise PzkmError(f"{root.label} has opset {version}, which the installed onnx does not know")
        origins: dict[Node, str] = {}
        while version != target:
            following = max(version + 1, OLDEST) if version < target else version - 1
            _step(conversion, root, following, origins, refused)
            graph.set_opset(root, version := following)
        for node in [node for scope in root.inward() for node in scope.nodes if "" in root.opsets]:
            if node.is_op("MeanVarianceNormalization") and node not in refused:
                widen_mean_variance_normalization(Site(conversion, node))
    for root in (graph.main, *graph.functions.values()):
        graph.set_opset(root, target)
    _declare_scan_ranks(conversion)
    set_ir_version(graph, least_ir_version(graph))
    return [refusal for refusal in refused.values() if not refusal.node.removed]


def _declare_scan_ranks(conversion: Conversion) -> None:
    """ONNX Runtime needs the ranks of a Scan body's outputs, and its inference finds fewer in older opsets."""
    for scope in conversion.graph.scopes:
        for value in scope.outputs if scope.owner and scope.owner.is_op("Scan") else ():
            known = conversion.info(value)
            for info in value.infos if known.element and known.dims is not None else ():
                if shape_of(info.type) is None:
                    info.type.CopyFrom(known.rank_only().type_proto())


def _step(
    conversion: Conversion, root: Scope, following: int, origins: dict[Node, str], refused: dict[Node, _Refusal]
) -> None:
    """Adapt every node under `root`. `origins` has, for each node that an adapter made, the user's own."""
    graph, version = conversion.graph, root.opsets[""]
    pending = deque(node for scope in root.inward() for node in scope.nodes)
    while pending:
        node = pending.popleft()
        if node.removed or node.domain or node in refused or not changes(node.proto.op_type, version, following):
            continue
        if graph.callee(node):
            continue
        for value in node.writes:  # inferred now, while the node still matches the opset that its graph imports
            conversion.info(value)
        site, label = Site(conversion, node), f"{node.label}{inside(node.scope)}"
        try:
            (legacy.adapt if version < OLDEST else adapt)(site, following)
        except Inexpressible as cause:
            subject = f"{origins[node]} expands to a {site.op_type} that" if node in origins else label
            refused[node] = _Refusal(node, f"{subject} {cause}")
        graph.remove_unused(site.released)
        added = [new for new in site.added if not new.removed]
        added += [inner for new in added for top in new.subgraphs for scope in top.inward() for inner in scope.nodes]
        origins.update(dict.fromkeys(added, origins.get(node, label)))
        if version >= OLDEST:  # ONNX's converter writes for the next opset already
            pending.extendleft(reversed(added))
