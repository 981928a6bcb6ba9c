import numpy as np
import pytest
from crafted import altered, flipped, segment_of
from legacy import Legacy
from models import CASES, model_of, node_cases, saved, small_cnn, through, with_subgraphs
from onnx import helper, numpy_helper

import pzkm


def found(path, severity="error"):
    return [finding.message for finding in pzkm.verify(path) if finding.severity == severity]


@pytest.mark.parametrize("make", [small_cnn, with_subgraphs])
@pytest.mark.parametrize("suffix", [".pzkm", ".onnx", ".json"])
def test_a_sound_model_has_no_findings(tmp_path, make, suffix):
    assert pzkm.verify(through(saved(make(), tmp_path / "m.onnx"), suffix)) == []


@pytest.mark.slow
def test_the_node_test_models_and_the_cases_are_sound(tmp_path):
    assert {
        case.name: faults for case in node_cases()[::4] if (faults := found(saved(case.model, tmp_path / "m.onnx")))
    } == {}
    faulty = {path.parent.name for path in CASES.glob("*/model.onnx") if found(path)}
    assert faulty == {"ext_bad_checksum", "ext_missing_file", "extract_reads_only_needed"}
    assert "not in running order" in found(CASES / "unsorted_nodes" / "model.onnx", "note")[0]


def test_every_damaged_weight_is_listed(cnn_pzkm):
    names = ["conv1.weight", "fc.weight"]
    for offset in [segment_of(cnn_pzkm, name).offset for name in names]:
        flipped(cnn_pzkm, offset)
    assert found(cnn_pzkm) == [f"tensor '{name}' is damaged: its checksum does not match" for name in names]


def test_faults_of_structure_are_listed_together(cnn_pzkm):
    def change(model):
        model.layer_buffer[0].input_id[0].tensor_id = 99
        model.segments[0] = model.segments[0]._replace(offset=2**40)

    first, second = found(altered(cnn_pzkm, change))
    assert "layer 'conv1' refers to tensor id 99" in first and "'conv1.weight' lies outside" in second


def test_faults_of_the_graph_are_listed_together(tmp_path):
    short, odd = numpy_helper.from_array(np.ones(3, np.float32), "short"), np.float32([np.nan, np.inf, -np.inf])
    short.dims[0] = 4
    nodes = [helper.make_node("Add", ["x", "b"], ["a"]), helper.make_node("Add", ["a", "gone"], ["b"])]
    model = model_of(nodes, [("x", [1])], [("b", [1])], [short, numpy_helper.from_array(odd, "odd")])
    path = through(saved(model, tmp_path / "m.onnx"), ".pzkm")
    size, dangling, cycle = found(path)
    assert "'short' has 12 bytes" in size and "nothing produces 'gone'" in dangling and "cycle" in cycle
    assert found(path, "note") == ["tensor 'odd' has 1 NaN and 2 infinite values"]


def test_the_checker_of_onnx_runs(tmp_path):
    model = small_cnn()
    model.graph.name = ""
    assert ["ONNX's checker" in note for note in found(saved(model, tmp_path / "m.onnx"), "note")] == [True]


def test_a_2021_layer_without_a_lowering_is_no_fault(tmp_path):
    old = Legacy()
    old.layer("LstmLayer", [old.input([1])], [1])
    assert found(old.save(tmp_path / "old.pzkm")) == [] and "'LstmLayer'" in found(tmp_path / "old.pzkm", "note")[1]
