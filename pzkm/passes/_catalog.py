"""The passes that can be asked for by name: built in, registered by imported code, or installed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib import metadata

from pzkm._core.errors import Caller, PzkmError, option, quoted, suggest
from pzkm._running.feeds import Inputs
from pzkm.passes._builtin import (
    activations,
    branches,
    chains,
    duplicates,
    forced_folds,
    linear,
    no_ops,
    normalizations,
    padding,
    shapes,
    tidy,
    unused,
)
from pzkm.passes._builtin.attention.fuse import FUSE_ATTENTION
from pzkm.passes._builtin.attention.rotary import FUSE_ROTARY_EMBEDDING
from pzkm.passes._builtin.float16 import to_float16
from pzkm.passes._builtin.onnxscript import Onnxscript
from pzkm.passes._custom import custom_step, summary
from pzkm.passes._engine.sweep import Rewrite
from pzkm.passes._loading import installed_step
from pzkm.passes._registry import REGISTERED
from pzkm.passes._step import Group, Step, rewriting_step, simple_step

ENTRY_POINTS = "pzkm.passes"

#: The default pipeline. At each node they are tried in this order, until none changes anything.
DEFAULT = {
    "infer_shapes": shapes.INFER_SHAPES,
    "remove_unused": unused.REMOVE_UNUSED,
    "fold_constants": forced_folds.FOLD_CONSTANTS,
    "inline_constant_ifs": branches.INLINE_CONSTANT_IFS,
    "remove_no_ops": no_ops.REMOVE_NO_OPS,
    "merge_equal_weights": duplicates.MERGE_EQUAL_WEIGHTS,
    "merge_tied_weights": duplicates.MERGE_TIED_WEIGHTS,
    "merge_common_subexpressions": duplicates.MERGE_COMMON_SUBEXPRESSIONS,
    "merge_transposes": chains.MERGE_TRANSPOSES,
    "merge_reshapes": chains.MERGE_RESHAPES,
    "merge_slices": chains.MERGE_SLICES,
    "fuse_conv_batchnorm": linear.FUSE_CONV_BATCHNORM,
    "fuse_matmul_add": linear.FUSE_MATMUL_ADD,
    "fuse_pad_conv": padding.FUSE_PAD_CONV,
}
FUSE = {
    "fuse_layer_norm": normalizations.FUSE_LAYER_NORM,
    "fuse_rms_norm": normalizations.FUSE_RMS_NORM,
    "fuse_rotary_embedding": FUSE_ROTARY_EMBEDDING,
    "fuse_attention": FUSE_ATTENTION,
    "fuse_gelu": activations.FUSE_GELU,
    "fuse_activations": activations.FUSE_ACTIVATIONS,
    "fuse_scale_and_shift": linear.FUSE_SCALE_AND_SHIFT,
}
#: What people try first for the name of a pass.
_OTHER_NAMES = dict.fromkeys(("fp16", "f16", "half", "float16"), "to_float16")


def _alone(name: str, rewrite: Rewrite) -> Step:
    return rewriting_step(name, rewrite.description, {name: rewrite})


def _measuring(name: str, rewrite: Callable[[Inputs | None], Rewrite]) -> Step:
    return replace(_alone(name, rewrite(None)), with_inputs=lambda inputs: _alone(name, rewrite(inputs)))


_BUILT_IN: dict[str, list[Step | Group]] = {
    "Pipelines": [
        rewriting_step("default", "Run the passes of the default pipeline until nothing changes.", DEFAULT),
        rewriting_step("simplify", "Fold constants, merge nodes and remove what is unused, as default does.", DEFAULT),
        rewriting_step(
            "clean_up",
            "Run remove_unused and remove_no_ops.",
            {name: DEFAULT[name] for name in ("remove_unused", "remove_no_ops")},
        ),
        rewriting_step("fuse", "Turn exported subgraphs into the standard operators that the opset has.", FUSE),
        Group("none", "Change nothing.", ()),
    ],
    "Default pipeline": [_alone(name, rewrite) for name, rewrite in DEFAULT.items()],
    "Group fuse": [_alone(name, rewrite) for name, rewrite in FUSE.items()],
    "Opt-in": [
        _alone("fold_all_constants", forced_folds.FOLD_ALL_CONSTANTS),
        _measuring("to_float16", to_float16),
        *(
            simple_step(function.__name__, summary(function), function)
            for function in (tidy.unique_node_names, tidy.sort_nodes, tidy.inline_functions, tidy.strip_docs)
        ),
        custom_step("onnxscript", Onnxscript, located=False),
    ],
}
_BY_NAME = {step.name: step for steps in _BUILT_IN.values() for step in steps}


def built_in() -> dict[str, str]:
    """Return the description of each of pzkm's own passes. Imports no installed one."""
    return {name: step.description for name, step in _BY_NAME.items()}


def find(name: str, also: Iterable[str] = ()) -> Step | Group:
    """Return the pass of that name. Of installed packages, only the one that offers it is imported.

    `also` are further names to suggest.
    """
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name in REGISTERED:
        return custom_step(name, REGISTERED[name])
    entries = metadata.entry_points(group=ENTRY_POINTS)
    if name in entries.names:
        return installed_step(entries[name])
    # A package may register more passes than it has entry points.
    for step in _others():
        if step.name == name:
            return step
    if name.lower().endswith(".py"):
        custom = option("custom_pass" if Caller.is_command_line else "custom_passes")
        raise PzkmError(f"there is no pass {quoted(name)}; give a file with {custom}")
    hint = suggest(_OTHER_NAMES.get(name.lower(), name), [*_BY_NAME, *REGISTERED, *entries.names, *also])
    raise PzkmError(f"there is no pass {quoted(name)}{hint or '; `pzkm passes` lists them'}")


def _others() -> list[Step | Group]:
    """Return the installed and the registered passes. One that cannot be loaded says so."""
    steps: dict[str, Step | Group] = {}
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            steps[entry.name] = installed_step(entry)
        except PzkmError as error:
            steps[entry.name] = Group(entry.name, f"Unusable: {error}", ())
    steps |= {name: custom_step(name, cls) for name, cls in REGISTERED.items()}
    return [step for name, step in steps.items() if name not in _BY_NAME]


def sections() -> dict[str, list[Step | Group]]:
    """Return every pass under a heading. Imports the installed ones."""
    return {**_BUILT_IN, "Installed": _others()}
