"""What a call and a start cost outside the network."""

from __future__ import annotations

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
from customary import numpy_decode, numpy_nms, opencv_nms
from tables import Report, Table, Time, against, size_name
from timing import CAMERA, THRESHOLD, take_turns

from edgeface import SAMPLE_PHOTO, Detections, Detector
from edgeface.anchors import decode, make_anchors
from edgeface.arrays import SCORE, Floats, Pixels
from edgeface.backends.tensorrt.slot import Slot
from edgeface.images import Frame
from edgeface.latency import camera_frame, stage_times

_STARTS, _GPU_ROUNDS = 9, 50
_TIMED = "import sys, time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
_LIBRARIES = "import numpy, cv2, onnxruntime"
_FIRST_DETECTION = (
    "import edgeface, numpy; detector = edgeface.Detector(backend='cpu'); "
    "assert detector.detect(numpy.load(sys.argv[1]))"
)


def decoders(detector: Detector) -> dict[str, Callable[[Floats], Floats]]:
    """Each turns the network's output for a camera frame into boxes."""
    layout, placement = detector.spec.layout, detector.runner.geometry.place(*CAMERA[::-1])
    anchors, least_logit = make_anchors(layout, *placement.padded), np.log(THRESHOLD / (1 - THRESHOLD))

    def ours(predictions: Floats) -> Floats:
        table = decode(predictions, layout, placement, THRESHOLD)
        return Detections.from_table(detector.nms.suppress(table, THRESHOLD)[0], layout).boxes

    def customary(predictions: Floats) -> Floats:
        table = numpy_decode(predictions, anchors, layout)
        table = table[table[:, SCORE] >= THRESHOLD]
        return table[numpy_nms(table[:, :SCORE], table[:, SCORE])][:, :SCORE]

    def tight(predictions: Floats) -> Floats:
        kept = np.flatnonzero(predictions[:, 0] >= least_logit)
        return opencv_nms(numpy_decode(predictions[kept], anchors[kept], layout), THRESHOLD)[:, :SCORE]

    return {
        "edgeface": ours,
        "Customary NumPy: decode every anchor, then a loop for NMS": customary,
        "Tight NumPy: decode only the survivors, then OpenCV's NMS": tight,
    }


def predict(detector: Detector, frame: Pixels) -> Floats:
    placement = detector.runner.geometry.place(*frame.shape[:2])
    return np.array(detector.runner.predict([Frame(frame)], [placement])[0])


def compare_decoding(report: Report, scenes: dict[str, list[Pixels]], patience: float) -> None:
    with Detector(backend="cpu", threads=1) as detector:
        calls = decoders(detector)
        table = Table("Decoding and NMS of the same output; speed as a multiple of the customary", {"Code": [*calls]})
        leads = []
        for name, frames in scenes.items():
            times = take_turns(list(calls.values()), [predict(detector, frame) for frame in frames], patience)
            table.columns[name] = against(times, 1)
            leads.append(times[1] / times[0])
    report.add(table)
    report.lead("Decoding and NMS against the customary NumPy code, in the worse scene", min(leads), 10)


def measure_stages(report: Report, frames: list[Pixels], patience: float) -> None:
    with Detector(backend="cpu", threshold=THRESHOLD, threads=1) as detector:
        detector.detect_batch(frames)
        stages = stage_times(detector, frames, 2 * patience)
    title = f"The stages of a call on one thread, at {size_name(CAMERA)} with 3 to 5 faces"
    report.add(Table(title, {name: [Time(ms)] for name, ms in stages.items()}))
    share = 1 - stages["network"] / sum(stages.values())
    report.target("All but the network, as a share of a CPU call", "under 5%", f"{share:.1%}", share < 0.05)


def host_work(frames: list[Pixels], patience: float) -> float:
    """Median milliseconds of a GPU call that go neither to copying the frame nor to waiting. The launch counts."""
    spent: list[float] = []

    def left_out(step: Callable[..., None]) -> Callable[..., None]:
        def timed(*arguments: object) -> None:
            start = time.perf_counter()
            step(*arguments)
            spent[-1] -= time.perf_counter() - start

        return timed

    with (
        Detector(backend="tensorrt", threshold=THRESHOLD) as detector,
        patch.multiple(Slot, fill=left_out(Slot.fill), wait=left_out(Slot.wait)),
    ):
        for frame in frames * math.ceil(_GPU_ROUNDS * patience):
            spent.append(0)
            start = time.perf_counter()
            detector.detect(frame)
            spent[-1] += time.perf_counter() - start
    return 1000 * median(spent)


def measure_start(report: Report, patience: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        frame = Path(folder, "frame.npy")
        np.save(frame, camera_frame(SAMPLE_PHOTO, *CAMERA))
        # edgeface turns ONNX Runtime's telemetry off, so the bare imports get the same.
        environment = {**os.environ, "EDGEFACE_CACHE": folder, "ORT_DISABLE_TELEMETRY": "1"}

        def run(code: str) -> float:
            command = [sys.executable, "-c", _TIMED.format(code), str(frame)]
            return 1000 * float(subprocess.check_output(command, env=environment, cwd=folder))

        first_ever = run(_FIRST_DETECTION)
        pairs = [(run(_LIBRARIES), run(_FIRST_DETECTION)) for _ in range(max(round(_STARTS * patience), 1))]
    libraries, detection = (median(each) for each in zip(*pairs, strict=True))
    columns = {f"`{_LIBRARIES}`": libraries, "Import to first detection": detection, "With an empty cache": first_ever}
    report.add(Table("A fresh process, on the CPU", {name: [Time(ms)] for name, ms in columns.items()}))
    extra = detection - libraries
    report.target("Import to first detection, over the three libraries'", "150 ms", f"{extra:.0f} ms", extra <= 150)
