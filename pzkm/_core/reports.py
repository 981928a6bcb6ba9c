"""The reports that functions return, `--json` prints and the viewer draws. Keys are only ever added.

JSON has no infinity, so an error that is not finite is null, and the row's `cause` and `note` say why.
"""

from __future__ import annotations

import math
from typing import Any, Literal, TypedDict, get_args

#: Why two values have no finite error: what the second holds in place of the first, or how else it differs.
Mismatch = Literal["nan", "infinity", "finite", "shape", "type", "not_zero"]
#: Why the original's output says nothing about another model.
NoVerdict = Literal["empty", "constant", "not_finite", "zero_inputs"]


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


class Report(TypedDict):
    #: The command's name.
    kind: str


class ModelReport(Report):
    #: The fingerprint of the graph whose nodes the report names.
    model: str


class InputsReport(TypedDict):
    made_up: bool
    sets: int
    #: Of the first set.
    shapes: dict[str, list[int]]


class ErrorRow(TypedDict):
    name: str
    #: On the worst set of inputs.
    error: float | None
    cause: Mismatch | NoVerdict | None
    #: The cause, in words that follow the name.
    note: str | None


def gives_verdict(row: ErrorRow) -> bool:
    return row["cause"] not in get_args(NoVerdict)


class OutputRow(ErrorRow):
    #: For scores and logits: the mean KL divergence of a row, and the share of rows with the same top choice.
    kl: float | None
    top1: float | None
    #: Whether it is a decoder's cache. Those come last.
    cache: bool


class JudgedOutput(OutputRow):
    #: Null where the output gives no verdict.
    agrees: bool | None


class VerdictReport(TypedDict):
    #: Null where no output gives a verdict.
    agree: bool | None
    tolerance: float
    #: The largest of the outputs'.
    error: float | None
    inputs: InputsReport
    notes: list[str]


class CheckReport(VerdictReport):
    outputs: list[JudgedOutput]


class CheckedReport(Report):
    #: Null without a check.
    check: CheckReport | None
    #: The largest absolute difference in each output.
    differences: dict[str, float] | None


class EditReport(CheckedReport):
    replaced: list[dict[str, Any]]
    #: The files that they came from.
    checkpoints: list[str]


class MergeReport(CheckedReport):
    opset: int | None
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    connections: list[dict[str, str]]
    shared: list[dict[str, Any]]


class PassRow(TypedDict):
    name: str
    nodes_before: int
    nodes_after: int
    bytes_before: int
    bytes_after: int
    seconds: float
    notes: list[str]


class OptimizeReport(CheckedReport):
    passes: list[PassRow]
    total: PassRow


class ExtractReport(Report):
    nodes: int
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]


class NodeFields(TypedDict):
    node: str | None
    type: str | None
    #: The node's first output.
    output: str | None


class TensorRow(ErrorRow, NodeFields):
    added: float | None
    other_name: str
    other_node: str | None


class ComparedOutput(TensorRow, JudgedOutput):
    pass


class NonFiniteRow(NodeFields):
    model: str
    name: str
    kind: str


class MetricFields(TypedDict):
    metric_before: float | None
    metric_after: float | None


class CompareReport(ModelReport, VerdictReport, MetricFields):
    #: The second model's fingerprint; null where outputs were given in its place.
    other_model: str | None
    runtime: str
    first: str | None
    first_tensor: str | None
    non_finite: list[NonFiniteRow]
    outputs: list[ComparedOutput]
    outputs_only_in: dict[str, list[str]]
    matched: int
    tensors_in: dict[str, int]
    tensors: list[TensorRow]


class QuantizedOutput(OutputRow):
    worst: float | None
    aligned_error: float | None


class QuantizedNode(TypedDict):
    name: str
    output: str
    type: str
    precision: str
    activations: str
    error: float | None
    #: After a search, the error of the outputs when this node's weight alone is quantized as asked.
    effect: float | None
    estimated: bool
    reason: str | None


class QuantizedWeight(TypedDict):
    name: str
    precision: str
    bytes_before: int
    bytes_after: int
    reason: str | None


class QuantizeReport(ModelReport, MetricFields):
    #: The result's fingerprint.
    other_model: str
    bytes_before: int
    bytes_after: int
    #: Null if it was not measured, is not finite, or no output gives a verdict.
    error: float | None
    outputs: list[QuantizedOutput]
    inputs: InputsReport | None
    #: Of a plain run of each model on the first set.
    seconds_before: float | None
    seconds_after: float | None
    peak_bytes_before: int | None
    peak_bytes_after: int | None
    #: The products and convolutions with a weight, and those of them that compute in integers.
    layers: int
    integer_layers: int
    notes: list[str]
    nodes: list[QuantizedNode]
    weights: list[QuantizedWeight]


class Costs(TypedDict):
    parameters: int
    weight_bytes: int
    seconds: float | None


class ProfiledNode(Costs):
    name: str
    type: str
    output: str
    scope: str
    #: Null where they could not be counted.
    macs: int | None
    activation_bytes: int | None
    share: float | None
    kernel: str | None


class Totals(Costs):
    nodes: int
    macs: int
    activation_bytes: int
    #: How many of the nodes `macs` leaves out.
    uncounted: int


class TypeTotals(Totals):
    type: str


class ScopeTotals(Totals):
    scope: str


class Uncounted(TypedDict):
    type: str
    reason: str
    nodes: list[str]


class Latency(TypedDict):
    runs: int
    min: float
    p10: float
    median: float
    p90: float
    max: float


class ProfileInputs(TypedDict):
    made_up: bool
    shapes: dict[str, list[int]]
    #: The inputs whose sizes were made up.
    assumed: list[str]


class ProfileReport(ModelReport, Costs):
    runtime: str
    macs: int
    activation_bytes: int
    peak_activation_bytes: int
    peak_node: str | None
    unsized_tensors: int
    uncounted: list[Uncounted]
    latency: Latency | None
    untraced_share: float | None
    inputs: ProfileInputs
    notes: list[str]
    types: list[TypeTotals]
    scopes: list[ScopeTotals]
    nodes: list[ProfiledNode]
