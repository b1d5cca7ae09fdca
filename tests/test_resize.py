"""Our two ways to scale a frame against OpenCV's: the CPU's kernel for whole factors, and the GPU's PTX."""

import re
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from support import ROOT

from edgeface.backends.tensorrt.cuda import Buffer, primary_context
from edgeface.backends.tensorrt.resize import PTX, Resizer
from edgeface.geometry import Geometry, Placement
from edgeface.images import Frame


def by_opencv(frame, placement):
    expected = np.zeros((*placement.padded, 3), int)
    expected[: placement.scaled[0], : placement.scaled[1]] = cv2.resize(frame.to_bgr(), placement.scaled[::-1])
    return expected


@pytest.mark.parametrize("factor", range(1, 9))
def test_whole_factors_on_the_cpu(factor):
    rng = np.random.default_rng(factor)
    for height, width, margin in [(1, 1, 0), (1, 1, 1), *rng.integers(1, 40, (10, 3)).tolist()]:
        pixels = rng.integers(256, size=(factor * height, factor * width, 3), dtype=np.uint8)
        placement = Placement(pixels.shape[:2], (height, width), (height + margin, width + margin))
        for frame in Frame(pixels[::-1]), Frame(pixels):
            guarded = np.full((placement.padded[0] + 1, placement.padded[1], 3), 7, np.uint8)
            frame.fit(placement, guarded[:-1])
            assert np.abs(guarded[:-1] - by_opencv(frame, placement)).max() <= 1  # OpenCV's Arm code rounds otherwise
            assert (guarded[-1] == 7).all()
        if factor > 2:
            middle = slice((factor - 1) // 2, factor // 2 + 1)
            means = pixels.reshape(height, factor, width, factor, 3)[:, middle, :, middle].mean(axis=(1, 3))
            np.testing.assert_array_equal(guarded[:height, :width], np.floor(means + 0.5))


def scale_random_frames_on_the_gpu(mapped):
    rng, cuda = np.random.default_rng(0), primary_context()
    sizes = [(1, 1), (1, 700), (700, 1), (1080, 1920), (2160, 3840), (64, 96), *rng.integers(1, 400, (12, 2)).tolist()]
    geometry = Geometry(100, 12, frame_size=(4, 3))  # one shape, which the kernel's blocks do not divide
    frames = [
        Frame(rng.integers(256, size=(*size, *channels), dtype=np.uint8)[:, ::step], rgb=bool(rng.integers(2)))
        for size, channels, step in zip(sizes, [(3,), (), (4,), (3,), (1,), (3,)] * 3, [1, 1, -1] * 6, strict=True)
    ]
    with cuda:
        stream, resizer = cuda.driver.Stream(), Resizer(cuda.driver, mapped)
        inputs = Buffer(cuda.driver, 3 * int(np.prod(geometry.largest)) * 3, mapped=False)
        for start in range(0, len(frames), 3):
            batch = frames[start : start + 3]
            placements = [geometry.place(frame.height, frame.width) for frame in batch]
            resizer.enqueue(batch, placements, inputs.address, stream)
            inputs.download(inputs.host, stream)
            stream.synchronize()
            results = inputs.host.reshape(3, *placements[0].padded, 3)
            for result, frame, placement in zip(results, batch, placements, strict=True):
                assert np.abs(result - by_opencv(frame, placement)).max() <= 1, placement
        resizer.close()
        inputs.free()
        del stream


@pytest.mark.parametrize("mapped", [False, True])
def test_the_ptx_gives_opencvs_pixels_when_interpreted(fake_gpu, mapped):
    scale_random_frames_on_the_gpu(mapped)


@pytest.mark.gpu
@pytest.mark.parametrize("mapped", [False, True])
def test_the_ptx_gives_opencvs_pixels_on_a_gpu(mapped):
    scale_random_frames_on_the_gpu(mapped)


needs_toolkit = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA toolkit's nvcc and ptxas")


@needs_toolkit
@pytest.mark.parametrize("architecture", ["sm_75", "sm_87", "sm_90"])
def test_the_ptx_assembles_and_is_old_enough_for_jetpack_6(architecture, tmp_path):
    assert float(re.search(r"^\.version (.*)", PTX.read_text(), re.MULTILINE)[1]) <= 8.2
    subprocess.run(["ptxas", f"--gpu-name={architecture}", PTX, "-o", tmp_path / "resize.cubin"], check=True)


@needs_toolkit
def test_the_ptx_comes_from_its_source(tmp_path):
    subprocess.run(["sh", ROOT / "csrc" / "make_ptx.sh", tmp_path / "fresh.ptx"], check=True)
    fresh, shipped = ((path.read_text().partition(".version")) for path in (tmp_path / "fresh.ptx", PTX))
    if fresh[0] != shipped[0]:
        pytest.skip("the PTX was made by another release of nvcc")
    assert fresh == shipped
