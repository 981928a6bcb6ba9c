"""A custom pass: `pzkm optimize model.onnx out.onnx --custom-pass examples/replace_add_with_sub.py`."""

import onnx

from pzkm.passes import Pass, register


@register("replace_add_with_sub")
class ReplaceAddWithSub(Pass):
    """Replace Add with Sub."""

    def __call__(self, model: onnx.ModelProto) -> onnx.ModelProto:
        graphs = [model.graph, *model.functions]
        for graph in graphs:
            for node in graph.node:
                if node.op_type == "Add" and node.domain in ("", "ai.onnx"):
                    node.op_type = "Sub"
                # The branches of an If, and the body of a Loop or Scan.
                graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        return model


def get_pass() -> Pass:
    """Optional: without it, the file's registered passes run in order."""
    return ReplaceAddWithSub()
