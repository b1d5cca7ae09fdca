"""Balancing channels must leave every result as it was, whatever lies between the layers."""

import numpy as np
import onnx
import pytest
from edgeface.converters.balancing import balance

from edgeface.backends.cpu import make_session

WIDTH = 4
SHAPES = {
    "first": (WIDTH, 3, 3, 3),
    "bias": (WIDTH,),
    "full": (WIDTH, WIDTH, 1, 1),
    "grouped": (WIDTH, WIDTH // 2, 1, 1),
    "depthwise": (WIDTH, 1, 3, 3),
    "single": (1, WIDTH, 1, 1),
    "offsets": (WIDTH, 1, 1),
    "dense": (WIDTH, WIDTH),
    "wide": (WIDTH, 2 * WIDTH),
}
ROWS = "t = Transpose<perm = [0, 2, 3, 1]>(a) \n s = Constant<value_ints = [-1, {}]>() \n r = Reshape(t, s) \n"
# Each goes from the first layer's result, `a`, to the output, `y`.
BALANCED = {
    "plain": "y = Conv(a, full)",
    "grouped": "y = Conv<group = 2>(a, grouped, bias)",
    "depthwise": "b = Conv<group = 4>(a, depthwise) \n c = LeakyRelu(b) \n y = Conv(c, full)",
    "residual, with shared weights": "b = Conv(a, full, bias) \n c = Add(a, b) \n d = Relu(c) \n y = Conv(d, full)",
    "pooled": "b = MaxPool<kernel_shape = [2, 2]>(a) \n y = Conv(b, full)",
    "resized": "s = Constant<value_floats = [1., 1., 2., 2.]>() \n b = Resize(a, , s) \n y = Conv(b, full)",
    "dense": ROWS.format(WIDTH) + "y = Gemm<transB = 1>(r, dense, bias)",
}
LEFT_ALONE = {
    "sigmoid": "b = Sigmoid(a) \n c = Conv(a, full) \n y = Mul(b, c)",
    "added constant": "b = Add(a, offsets) \n y = Conv(b, full)",
    "broadcast sum": "b = Conv(a, single) \n c = Add(a, b) \n y = Conv(c, full)",
    "output": "b = Conv(a, full) \n y = Add(a, b)",
    "two cells in a row": ROWS.format(2 * WIDTH) + "y = Gemm<transB = 1>(r, wide)",
    "dense, not transposed": ROWS.format(WIDTH) + "y = Gemm(r, dense)",
}


def network(tail, seed):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        layers (float[1, 3, 10, 10] x) => (y) {{
            raw = Conv(x, first, bias)
            a = Relu(raw)
            {tail}
        }}""")
    dice = np.random.default_rng(seed)
    weights = {name: dice.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
    for name in ("first", "bias"):
        weights[name][0] = np.abs(weights[name][0]) * 30
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model, dice.normal(size=(1, 3, 10, 10)).astype(np.float32)


def run(model, pixels):
    """The output, and the peaks of `a`."""
    tapped = onnx.load_from_string(model.SerializeToString())
    tapped.graph.output.append(onnx.ValueInfoProto(name="a"))
    result, inner = make_session(tapped.SerializeToString(), 1).run(["y", "a"], {"x": pixels})
    return result, inner.max(axis=(0, 2, 3))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", [*BALANCED, *LEFT_ALONE])
def test_results_stay_and_quiet_channels_grow(name, seed):
    model, pixels = network({**BALANCED, **LEFT_ALONE}[name], seed)
    result, peaks = run(model, pixels)
    balance(model, {"a": peaks})
    new_result, new_peaks = run(model, pixels)
    np.testing.assert_allclose(new_result, result, atol=1e-5 * np.abs(result).max())
    if name in BALANCED:
        assert new_peaks.max() == pytest.approx(peaks.max())
        assert new_peaks.min() > 2 * peaks.min()
    else:
        np.testing.assert_array_equal(new_peaks, peaks)


@pytest.mark.parametrize("peaks", [[0, 0, 0, 0], [9, 0, 1e-30, 9]])
def test_channels_that_calibration_never_woke_still_work(peaks):
    model, pixels = network(BALANCED["plain"], 0)
    result, before = run(model, pixels)
    balance(model, {"a": np.float32(peaks)})
    new_result, after = run(model, pixels)
    np.testing.assert_allclose(new_result, result, atol=1e-5 * np.abs(result).max())
    assert (after / before).max() <= 64


def test_calibrating_again_and_again_settles():
    model, pixels = network(BALANCED["plain"], 0)
    peaks, sizes = [run(model, pixels)[1]], set()
    for _ in range(4):
        balance(model, {"a": peaks[-1]})
        peaks.append(run(model, pixels)[1])
        sizes.add(model.ByteSize())
    assert peaks[-1] == pytest.approx(peaks[-2], rel=0.01)
    assert len(sizes) == 1
