import json
import os
import shutil
import subprocess
import sys
import threading

import cv2
import numpy as np
import pytest
from support import ROOT, assert_finds_the_face, shared

from edgeface import SAMPLE_PHOTO, Detector, ImageError, OptionError, SourceError
from edgeface.errors import redact
from edgeface.streaming.sources import is_stream, parse_source

FRAMES, RATE = 40, 10


@pytest.fixture(scope="module")
def video(tmp_path_factory, photo):
    """Half a second of nobody, then a face to the end; a corner's brightness counts the frames."""
    path = tmp_path_factory.mktemp("videos") / "12:30 visit.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), RATE, (512, 256))
    for number in range(FRAMES):
        frame = photo[:256].copy() if number >= 5 else np.full((256, 512, 3), 90, np.uint8)
        frame[-16:, -16:] = 6 * number
        writer.write(frame)
    writer.release()
    return path


def readers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("edgeface")]


def length(path):
    capture = cv2.VideoCapture(str(path))
    return sum(1 for _ in iter(capture.grab, False))


def test_a_file_gives_every_frame_and_its_end_closes_the_tracks(detector, video, monkeypatch):
    monkeypatch.chdir(video.parent)
    steps = list(detector.stream(video.name))
    assert (
        [round(step.frame[-8, -8, 0] / 6) for step in steps] == [step.number for step in steps] == list(range(FRAMES))
    )
    assert [step.time for step in steps] == pytest.approx(np.arange(FRAMES) / RATE)
    assert [event.kind for step in steps for event in step.events] == ["arrived", "left"]
    assert steps[-1].events[0].track.dwell == pytest.approx(3.4)
    assert_finds_the_face(steps[-1].detections)
    assert steps[-1].main.id == 1 and (steps[-1].draw() != steps[-1].frame).any()


def test_rotate_makes_a_sideways_camera_upright(detector, photo, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "side.avi"), cv2.VideoWriter_fourcc(*"MJPG"), RATE, (256, 512))
    writer.write(cv2.rotate(photo[:256], cv2.ROTATE_90_COUNTERCLOCKWISE))
    writer.release()
    (step,) = detector.stream(tmp_path / "side.avi", rotate=90)
    assert_finds_the_face(step.detections)


def test_sources_share_batches_but_not_trackers(fake_gpu, video, tmp_path):
    sources = [str(video), str(shutil.copy(video, tmp_path / "twin.avi"))]
    with Detector(size=192, precision="fp32", batch=2) as detector:
        fake_gpu.calls.clear()
        steps = list(detector.stream(sources))
    for source in sources:
        own = [step for step in steps if step.source == source]
        assert [step.number for step in own] == list(range(FRAMES))
        assert [(event.kind, event.track.id) for step in own for event in step.events] == [("arrived", 1), ("left", 1)]
    assert fake_gpu.calls["synchronize"] < 2 * FRAMES


def test_a_files_frames_overlap_on_a_gpu_and_stop_at_once(fake_gpu, video):
    with Detector(size=192, precision="fp32") as detector:
        stream, steps = detector.stream(video), []
        for step in stream:
            assert step.repeated or np.array_equal(step.detections.boxes, detector.detect(step.frame).boxes)
            steps.append(step)
            if step.number == 29:
                stream.stop()
    assert [step.number for step in steps if not step.repeated] == list(range(30))
    assert fake_gpu.most_in_flight == 2


def test_leaving_the_loop_releases_the_source(detector, video):
    stream = detector.stream(video)
    for _ in stream:
        assert readers()
        break
    assert not readers()


def test_stop_says_that_everyone_left(detector, video):
    stream, steps = detector.stream(video), []
    for step in stream:
        steps.append(step)
        if step.tracks:
            stream.stop()
    assert steps[-1].repeated and [event.kind for event in steps[-1].events] == ["left"]
    assert len(steps) < FRAMES and not readers()


def test_a_video_that_is_cut_short_says_so(detector, video, tmp_path, caplog):
    (tmp_path / "cut.avi").write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert 0 < len(list(detector.stream(tmp_path / "cut.avi"))) < FRAMES
    assert "cut short" in caplog.text


def test_bad_sources_are_named(detector, tmp_path, photo):
    (tmp_path / "text.mp4").write_text("not a video")
    cases = {
        "absent.mp4": "no video file",
        tmp_path / "text.mp4": "not a video",
        "/dev/video987": "plugged in",
        "csi://a": "csi://0",
    }
    for source, message in [*cases.items(), (photo, "Tracker")]:
        with pytest.raises(SourceError, match=message):
            list(detector.stream(source))
    for source, options in [([], {}), (0, {"rotate": 45})]:
        with pytest.raises(OptionError):
            detector.stream(source, **options)
    assert not readers()


def test_pipelines_get_a_sink_and_need_gstreamer(monkeypatch):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda backend: True)
    csi, file = parse_source("csi://1"), parse_source("filesrc location=a.mp4 ! decodebin")
    assert csi.target.startswith("nvarguscamerasrc sensor-id=1 ") and csi.target.count("appsink") == 1
    assert csi.live and not file.live
    assert parse_source("v4l2src ! appsink").target == "v4l2src ! appsink"
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda backend: False)
    with pytest.raises(SourceError, match="GStreamer"):
        parse_source("csi://0")


def test_telling_streams_from_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2026").mkdir()
    assert all(map(is_stream, ["0", "/dev/video2", "rtsp://camera/1", "csi://0", "a.MOV", "v4l2src ! " * 99]))
    assert not any(map(is_stream, ["2026", "a.jpg", "wow!.png"]))


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://admin:hunter2@camera:554/live",
        "rtsp://admin:hun@ter2/#? hunter2@camera/live",
        "rtsp://me@example.org:hunter2@camera/live",
        "rtsp:/admin:hunter2@camera/made-a-path",
        "http://camera/video?user=admin&Password=hunter2&size=2",
        'rtspsrc location=rtsp://camera user-pw="my hunter2" ! decodebin',
    ],
)
def test_passwords_are_hidden(detector, cli, text):
    assert "hunter2" not in redact(text) and "camera" in redact(text)
    with pytest.raises(ImageError) as caught:
        detector.detect(text)
    assert "hunter2" not in str(caught.value) + cli("detect", SAMPLE_PHOTO, "--model", text)[2]


def test_json_events_and_an_annotated_video(cli, video, tmp_path):
    status, out, _ = cli("detect", video, "--json", "--events", "--out", tmp_path / "marked.mp4")
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [line["frame"] for line in lines if "event" not in line] == list(range(FRAMES))
    assert [(line["event"], line["id"]) for line in lines if "event" in line] == [("arrived", 1), ("left", 1)]
    assert length(tmp_path / "marked.mp4") == FRAMES
    assert cli("detect", video, "--events", "--region", 300, 0, 512, 256)[1] == ""


def test_the_command_goes_on_past_a_bad_video_and_spares_its_input(cli, video, tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    status, out, errors = cli("detect", tmp_path / "text.mp4", tmp_path / "absent.mp4", video)
    assert status == 1 and errors.count("edgeface: error") == 2
    assert "visitor 1 arrived, no mask" in out and "left after 3.4 s" in out
    for out in (video, video.parent):
        assert "overwrite" in cli("detect", video, "--out", out)[2]
    assert length(video) == FRAMES
    assert "run them apart" in cli("detect", video, SAMPLE_PHOTO)[2]
    assert "for videos" in cli("detect", SAMPLE_PHOTO, "--events")[2]


@pytest.mark.parametrize(("name", "expected"), [("one-face.mkv", ["arrived", "left"]), ("nobody.mp4", [])])
def test_sample_videos(cli, name, expected):
    status, out, _ = cli("detect", shared(f"sample/videos/{name}"), "--events")
    events = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and [event["event"] for event in events] == expected
    assert not any(event["wears_mask"] for event in events)


def test_show_needs_a_display(cli, video, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "needs a display" in cli("detect", video, "--show")[2]


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_show_plays_to_the_end(video):
    command = ["xvfb-run", "--auto-servernum", sys.executable, "-m", "edgeface", "detect", video, "--show"]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=90, env={**os.environ, "WAYLAND_DISPLAY": ""}
    )
    assert done.returncode == 0 and f"1 visitor in {FRAMES} frames" in done.stderr


def test_the_kiosk_example_greets_once(video):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/kiosk.py", video], capture_output=True, text=True, timeout=90
    )
    assert done.stdout.splitlines() == [
        "visitor 1: Welcome! Please put on a mask.",
        "visitor 1: Goodbye, after 3 seconds.",
    ]
