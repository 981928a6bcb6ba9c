from pzkm._core.traits import PACKED_WEIGHT_INPUT, TRAITS, Trait, ops_with
from pzkm._graph.operators import operator_names


def test_every_name_in_the_table_is_an_operator():
    known = {*operator_names(""), *operator_names("com.microsoft"), "GroupedMatMul"}  # which is newer than onnx 1.22
    assert TRAITS.keys() <= known
    assert PACKED_WEIGHT_INPUT.keys() <= ops_with(Trait.QUANTIZED)


def test_operators_are_found_by_any_of_their_traits():
    layers = ops_with(Trait.PRODUCT | Trait.CONVOLUTION, without=Trait.QUANTIZED)
    assert {"MatMul", "Conv"} <= layers
    assert not {"MatMulNBits", "QLinearConv", "LSTM"} & layers
