"""The derived graphs, and real engines from TensorRT-RTX, which builds without a GPU."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from edgeface import EngineError
from edgeface.agreement import compare, every_candidate, probe_frames
from edgeface.artifact import Artifact
from edgeface.backends.cpu import CpuBackend, make_session, weight_limit
from edgeface.backends.tensorrt.builder import build_plan
from edgeface.backends.tensorrt.library import RTX, load_library
from edgeface.graphs import derive
from edgeface.graphs.half import convert_to_half
from edgeface.graphs.int8 import _round_keeping_sums, quantize_for_cpu
from edgeface.graphs.patches import take_patches
from edgeface.graphs.topology import Topology
from edgeface.images import Frame
from edgeface.model import Model

MODEL = Model.open("face")


def derived(precision, backend="tensorrt"):
    model = onnx.load_from_string(derive(MODEL, precision, backend))
    onnx.checker.check_model(model, full_check=True)
    return model


def fused_layers(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)


def nodes(model, op_type):
    return [node for node in model.graph.node if node.op_type == op_type]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_bytes_in_floats_out_at_opset_17(precision):
    model = derived(precision)
    (frames,), (predictions,) = model.graph.input, model.graph.output
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 17)]
    assert frames.type.tensor_type.elem_type == TensorProto.UINT8
    assert predictions.type.tensor_type.elem_type == TensorProto.FLOAT
    assert [node.op_type for node in Topology(model.graph).consumers[frames.name]] == ["Cast"]


def test_every_layer_of_the_fp16_graph_is_half():
    model = derived("fp16")
    constants = Topology(model.graph).constants
    layers = nodes(model, "Conv") + nodes(model, "Gemm")
    assert {constants[name].data_type for layer in layers for name in layer.input[1:]} == {TensorProto.FLOAT16}


def test_what_follows_the_last_fp16_layer_keeps_its_digits():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        tail (float[1, 1] x) => (float[1, 1] y) <float[1, 1] weight = {3}> {
            [layer] product = MatMul(x, weight)
            [log] logarithm = Log(product)
            [root] y = Sqrt(logarithm)
        }""")
    convert_to_half(model)
    (result,) = make_session(model.SerializeToString(), 1, False).run(None, {"x": np.float32([[7]])})
    assert result.item() == pytest.approx(np.log(21) ** 0.5, rel=1e-6)


def test_tensorrts_int8_graph_follows_its_rules():
    model = derived("int8")
    topology = Topology(model.graph)
    for node in nodes(model, "QuantizeLinear") + nodes(model, "DequantizeLinear"):
        scale, zero = map(topology.constant, node.input[1:])
        assert scale.dtype == np.float32 and (scale > 0).all()
        assert zero.dtype == np.int8 and not zero.any()
    for node in nodes(model, "QuantizeLinear"):
        weights = topology.constants.get(node.input[0])
        assert topology.constant(node.input[1]).shape == (() if weights is None else (weights.dims[0],))
        assert weights is not None or topology.producer[node.input[0]].op_type != "Conv"

    def dequantized(node):
        return [
            name in topology.producer and topology.producer[name].op_type == "DequantizeLinear" for name in node.input
        ]

    stem, *convolutions = nodes(model, "Conv")
    assert all(dequantized(conv) == [True, True, False] for conv in convolutions)
    assert not any(flag for layer in [stem, *nodes(model, "Gemm")] for flag in dequantized(layer))
    residuals = [add for add in nodes(model, "Add") if any(topology.producer[n].op_type == "Conv" for n in add.input)]
    assert residuals and all(sum(dequantized(add)) == 1 for add in residuals)


@pytest.mark.parametrize("shape", [(8, 16, 9), (8, 1, 25), (8, 40, 1)])
def test_rounded_weights_keep_their_sums_and_their_zeros(shape):
    dice = np.random.default_rng(0)
    steps = dice.uniform(-127, 127, shape) * (dice.random(shape) < 0.8)
    whole = _round_keeping_sums(steps)
    errors = whole - steps
    assert (whole == np.rint(whole)).all() and not whole[steps == 0].any()
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum(axis=2)).max() < 1
    assert np.abs(errors.sum(axis=(1, 2))).max() <= 0.5


def test_this_processor_does_not_saturate_at_its_weight_limit():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        sums (uint8[1, 64, 4, 4] x) => (uint8[1, 32, 4, 4] y)
        <float one = {1}, uint8 zero = {0}, int8 signed = {0}, float step = {16320}> {
            y = QLinearConv (x, one, zero, weights, one, signed, step, zero)
        }""")
    weights = np.full((32, 64, 1, 1), weight_limit(), np.int8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    (sums,) = make_session(model.SerializeToString()).run(None, {"x": np.full((1, 64, 4, 4), 255, np.uint8)})
    assert (sums == weight_limit()).all()  # 64 products of 255 and the limit, in steps of 64 x 255


@pytest.mark.parametrize("name", ["face", "person"])
def test_the_cpus_int8_graph_fuses_wholly_and_cannot_saturate_without_vnni(name, tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("cv2.checkHardwareSupport", lambda feature: False)
    model = onnx.load_from_string(derive(Model.open(name), "int8", "cpu"))
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer if len(tensor.dims) == 4]
    assert max(np.abs(kernel.astype(int)).max() for kernel in weights) * 255 * 2 < 2**15
    fused = fused_layers(model, tmp_path)
    assert fused["QLinearConv"] == len(nodes(model, "Conv"))
    assert fused["QuantizeLinear"] == fused["Resize"] == 0


def test_reading_a_layers_shape_does_not_keep_it_from_fusing(tmp_path):
    model = onnx.load_from_string(MODEL.data)
    inner = Topology(model.graph).after_relu(nodes(model, "Conv")[3].output[0])
    model.graph.node.append(onnx.helper.make_node("Shape", [inner], ["shape"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("shape", TensorProto.INT64, [4]))
    quantize_for_cpu(model, MODEL.spec.ranges, 64)
    assert fused_layers(model, tmp_path)["QLinearConv"] == len(nodes(model, "Conv"))


def test_the_pointwise_stem_changes_no_prediction():
    plain = onnx.load_from_string(MODEL.data)
    # Of two equal weights, the first may be rounded up and the second down, and the rewrite changes their order.
    stem = Topology(plain.graph).constants[nodes(plain, "Conv")[0].input[1]]
    distinct = onnx.numpy_helper.to_array(stem) * np.random.default_rng(0).uniform(0.99, 1.01, stem.dims)
    stem.CopyFrom(onnx.numpy_helper.from_array(distinct.astype(np.float32), stem.name))
    pointwise = onnx.load_from_string(derive(Model("face", MODEL.spec, plain.SerializeToString()), "int8", "cpu"))
    quantize_for_cpu(plain, MODEL.spec.ranges, weight_limit())
    assert [tensor.name for tensor in pointwise.graph.input] == ["frames", "patches"]
    first, second = (
        every_candidate(CpuBackend(model.SerializeToString(), MODEL.spec, "int8", MODEL.geometry()), probe_frames())
        for model in (plain, pointwise)
    )
    np.testing.assert_array_equal(np.vstack(first), np.vstack(second))


@pytest.mark.parametrize(
    ("pixels", "order", "settings", "rewritten"),
    [
        (1, "0, 3, 1, 2", "strides = [4, 4]", True),
        (2, "0, 3, 1, 2", "strides = [4, 2]", True),
        (1, "0, 3, 2, 1", "strides = [4, 4]", False),
        (1, "0, 3, 1, 2", "strides = [2, 2]", False),
        (1, "0, 3, 1, 2", "strides = [4, 4], pads = [1, 1, 1, 1]", False),
    ],
)
def test_only_stems_over_whole_patches_become_pointwise(pixels, order, settings, rewritten, photo):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        stem (uint8[n, h, w, 3] frames) => (float[n, 8, rows, columns] predictions)
        <int64[4] shape = {{0, 0, -1, {3 * pixels}}}> {{
            values = Cast <to = 1> (frames)
            runs = Reshape (values, shape)
            planes = Transpose <perm = [{order}]> (runs)
            predictions = Conv <{settings}> (planes, weights)
        }}""")
    weights = np.random.default_rng(0).integers(-9, 9, (8, 3 * pixels, 4, 4 // pixels)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))

    def predict():
        backend = CpuBackend(model.SerializeToString(), MODEL.spec, "fp32", MODEL.geometry(96))
        return backend.predict([Frame(photo[:300])], [backend.geometry.place(300, 512)])

    before = predict()
    take_patches(model, 32)
    assert len(model.graph.input) == 1 + rewritten
    np.testing.assert_array_equal(predict(), before)


@pytest.mark.parametrize(("precision", "backend"), [("fp16", "tensorrt"), ("int8", "tensorrt"), ("int8", "cpu")])
def test_each_form_detects_what_the_model_does(precision, backend):
    def candidates(graph):
        backend_in_use = CpuBackend(graph, MODEL.spec, precision, MODEL.geometry(), optimize=backend == "cpu")
        return every_candidate(backend_in_use, probe_frames())

    agreement = compare(candidates(MODEL.data), candidates(derive(MODEL, precision, backend)), MODEL.spec, precision)
    assert agreement.holds and agreement.mean_iou > 0.96


@pytest.fixture
def rtx():
    pytest.importorskip(RTX)
    return load_library([RTX])


def test_build_writes_real_engines(rtx, cli, tmp_path):
    sizes = []
    for precision in ("fp32", "fp16", "int8"):
        status, out, errors = cli("build", "face", "--precision", precision, "--out", tmp_path / "face.engine")
        assert status == 0, errors
        assert "checked against the CPU where it is loaded" in out
        engine = Artifact.read(tmp_path / "face.engine")
        assert (engine.notes["precision"], engine.notes["version"]) == (precision, rtx.version)
        sizes.append(len(engine.data))
    assert len(MODEL.data) / 2 < sizes[1] < len(MODEL.data) < sizes[0]  # FP16 really halves the weights
    assert len(set(sizes)) == 3


def test_a_real_build_of_one_shape_reports_progress(rtx):
    phases = []
    geometry = MODEL.geometry(320, 4, (1280, 720))
    assert len(build_plan(rtx, derive(MODEL, "fp16", "tensorrt"), "fp16", geometry, 64, phases.append)) > 500_000
    assert phases


def test_a_refused_graph_carries_tensorrts_reason(rtx):
    with pytest.raises(EngineError, match=r"could not (read|build).*\w"):
        build_plan(rtx, derive(MODEL, "int8", "cpu"), "int8", MODEL.geometry())
