"""Every comparison with the rivals, taking turns on the same frames, and how each target stands."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from accuracy import Scorebook
from contestants import through_edgeface
from face_rivals import NETWORKS, imported, on_onnx_runtime, on_opencv
from faces import CROWD, Field, by_size, compare_pipelines, compare_scenes, scene
from gpu_rivals import on_tensorrt
from options import add_shared_options, open_records
from overheads import compare_decoding, host_work, measure_stages, measure_start
from suppression import compare_nms
from tables import Report, Time, size_name
from timing import CAMERA

from edgeface.backends.gpu import find_gpu, has_nvidia_gpu
from edgeface.evaluation.datasets import Dataset, read_dataset

_PARTS = ("sizes", "scenes", "pipelines", "decoding", "nms", "start", "gpu")
_GPU_LEAD = ("GPU, against the fastest rival's engine", "2\N{MULTIPLICATION SIGN}")
_GPU_TIME = (f"GPU, frame to boxes at {size_name(CAMERA)}", "0.25 ms on an H100")
_GPU_HOST = ("Host work around a GPU call, the frame's copy aside", "60 µs")


def on_the_cpu(report: Report, scores: Scorebook, wider: Dataset, options: argparse.Namespace) -> None:
    peers, parts, patience = options.peers, options.parts, options.patience
    ours = [through_edgeface("edgeface", "face", "cpu", precision) for precision in ("auto", "fp32")]
    yunet, scrfd = (on_onnx_runtime(name, peers) for name in NETWORKS)
    if {"sizes", "scenes"} & set(parts):
        field = Field.scored(ours, [yunet, on_opencv(peers), scrfd], scores, wider)
        if not patience:
            report.add(field.table("Faces", {}))
        if patience and "sizes" in parts:
            compare_sizes(report, field, wider, options)
        if patience and "scenes" in parts:
            compare_scenes(report, field, wider, patience)
    if "pipelines" in parts:
        imports = [entry for name in NETWORKS for entry in imported(name, peers, options.out, options.calibrate)]
        field = Field.scored([ours[0], *imports], [yunet, scrfd], scores, wider)
        compare_pipelines(report, field, wider, patience)
    if patience and "decoding" in parts:
        few = scene(wider, 3, 5)
        measure_stages(report, few, patience)
        compare_decoding(report, {"3 to 5 faces": few, f"{CROWD} or more": scene(wider, CROWD)}, patience)
    if patience and "nms" in parts:
        compare_nms(report, patience)
    if patience and "start" in parts:
        measure_start(report, patience)


def compare_sizes(report: Report, field: Field, wider: Dataset, options: argparse.Namespace) -> None:
    times = by_size(field, wider, options.patience)
    report.add(field.table("Faces, on one thread", times))
    camera, opencv = times[size_name(CAMERA)], len(field.ours) + 1
    field.plot(options.out / "speed.png", camera)
    worst = min(times.values(), key=field.lead)
    against = "CPU, against the fastest rival"
    report.lead(f"{against} at {size_name(CAMERA)}", field.lead(camera), 2, field.accuracies(field.fastest(camera)))
    report.lead(f"{against} at the worst size", field.lead(worst), 1, field.accuracies(field.fastest(worst)))
    report.lead("CPU, against `FaceDetectorYN`", camera[opencv] / camera[0], 4, field.accuracies(opencv))


def on_the_gpu(report: Report, scores: Scorebook, wider: Dataset, options: argparse.Namespace) -> None:
    ours = [through_edgeface("edgeface, TensorRT", "face", "tensorrt", precision) for precision in ("fp16", "int8")]
    field = Field.scored(ours, [on_tensorrt(name, options.peers, square=True) for name in NETWORKS], scores, wider)
    field = replace(field, rivals=[on_tensorrt(name, options.peers) for name in NETWORKS])
    times = by_size(field, wider, options.patience)
    report.add(field.table(f"Faces, on {find_gpu()}", times))
    if times:
        camera = times[size_name(CAMERA)]
        report.lead(_GPU_LEAD[0], field.lead(camera), 2, field.accuracies(field.fastest(camera)))
        report.target(*_GPU_TIME, str(Time(camera[0])), camera[0] <= 0.25 if "H100" in find_gpu().name else None)
        host = host_work(scene(wider, 3, 5), options.patience)
        report.target(*_GPU_HOST, str(Time(host)), host < 0.06)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="a folder with yunet_n_dynamic.onnx and scrfd_500m_kps.onnx")
    parser.add_argument("wider", type=Path, help="WIDER FACE val: its pictures and .mat files")
    parser.add_argument("--calibrate", type=Path, help="other pictures, such as WIDER's train, for the rivals in INT8")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="default: all")
    add_shared_options(parser)
    options = parser.parse_args()
    report, scores = open_records(options, "rivals.json")
    wider = read_dataset(options.wider)
    on_the_cpu(report, scores, wider, options)
    if "gpu" in options.parts and has_nvidia_gpu():
        on_the_gpu(report, scores, wider, options)
    elif "gpu" in options.parts and options.patience:
        for target in (_GPU_LEAD, _GPU_TIME, _GPU_HOST):
            report.target(*target, "not measured: no GPU", None)
    report.add_targets()


if __name__ == "__main__":
    main()
