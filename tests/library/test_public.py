"""The public surface. Whatever is listed here stays, so a change to this file only adds."""

import inspect

import pzkm
import pzkm.passes

PARAMETERS = {
    "Builder": "name author version opset domains metadata",
    "Builder.input": "name dtype shape",
    "Builder.layer": "type inputs output name domain attributes keywords",
    "Builder.multi_layer": "type inputs outputs name domain attributes keywords",
    "Builder.output": "value dtype shape",
    "Builder.quantization": "value scale zero_point axis",
    "Builder.save": "path compress external_data force",
    "Builder.weight": "name values",
    "Bundle": "path",
    "Bundle.read": "member",
    "compare": "a b inputs input_shapes tolerance outputs runtime metric timeout tokenizer",
    "convert": "src dst compress external_data author link force",
    "diff": "a b",
    "dump": "path output weights",
    "edit": "src dst edits batch load_weights exported_from allow_unplaced check load_check inputs tolerance "
    "timeout tokenizer compress external_data force",
    "extract": "src dst inputs outputs graph compress external_data force",
    "from_onnx": "model_proto dst compress author base_dir force",
    "info": "path",
    "merge": "sources dst connect outputs opset check inputs tolerance compress external_data timeout tokenizer force",
    "open": "path verify",
    "optimize": "src dst passes custom_passes input_shapes opset check inputs tolerance compress external_data skip "
    "fold_all timeout tokenizer force",
    "pack": "folder dst compress exclude force",
    "profile": "path inputs input_shapes run runtime timeout tokenizer",
    "quantize": "src dst weights activations inputs input_shapes max_error max_drop exclude precision calibration "
    "symmetric matmul_outputs all_layers outputs metric timeout tokenizer measure record_only compress "
    "external_data force",
    "run": "path inputs output providers runtime timeout tokenizer force",
    "session": "path providers sess_options verify",
    "split": "src folder at parts compress external_data force",
    "to_onnx": "path",
    "unpack": "src folder link force",
    "verify": "path strict",
    "view": "path port browser edit block height diff report",
}
CLASSES = "Difference Finding Graph Layer Model PzkmError PzkmWarning Quantization Tensor Value"


def test_all():
    assert set(pzkm.__all__) == {*(name.split(".")[0] for name in PARAMETERS), *CLASSES.split()}
    assert set(pzkm.passes.__all__) == {"Pass", "PassReport", "Report", "Rule", "register"}
    for module in (pzkm, pzkm.passes):
        assert all(getattr(module, name).__doc__ for name in module.__all__)


def test_parameters():
    for path, expected in PARAMETERS.items():
        name, _, method = path.partition(".")
        function = getattr(getattr(pzkm, name), method) if method else getattr(pzkm, name)
        assert [key for key in inspect.signature(function).parameters if key != "self"] == expected.split()
