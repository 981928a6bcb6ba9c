from pzkm.netron_plugin.editor.labels import label


def test_a_long_name_is_cut_between_scopes():
    name = "/model/encoder/layer.11/output/LayerNorm/Add_1_output_0"
    assert label({"op": "add_output", "name": name}) == "Add output …/layer.11/output/LayerNorm/Add_1_output_0"
    assert label({"op": "add_output", "name": "x" * 60}) == "Add output …" + "x" * 48


def test_an_extraction_names_the_end_that_it_keeps():
    assert label({"op": "extract", "inputs": ["a"]}) == "Extract from a to the outputs"
    assert label({"op": "extract", "inputs": [], "outputs": ["a", "b"]}) == "Extract from the inputs to a, b"
