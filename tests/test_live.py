"""Against a real RTSP server on loopback: mediamtx, fed by ffmpeg. And against a small HTTP server."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

from edgeface import Detector, SourceError, Tracker

RATE, FRAMES, PATIENCE = 10, 32, 60
needs_server = pytest.mark.skipif(
    not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg"
)


@pytest.fixture(scope="module")
def clip(tmp_path_factory, photo):
    """A face, with the frame's number as the brightness of a corner."""
    path = tmp_path_factory.mktemp("clip") / "clip.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), RATE, (256, 256))
    for number in range(FRAMES):
        frame = photo[:256, 96:352].copy()
        frame[-32:, -32:] = 7 * number + 14
        writer.write(frame)
    writer.release()
    return path


def stamp(step):
    return round((np.mean(step.frame[-24:-8, -24:-8]) - 14) / 7)


class Server:
    def __init__(self, clip, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"rtsp://kiosk:hunter2@127.0.0.1:{self.port}/door"
        user = {"user": "kiosk", "pass": "hunter2", "permissions": [{"action": "publish"}, {"action": "read"}]}
        settings = {"rtspAddress": f"127.0.0.1:{self.port}", "rtspTransports": ["tcp"], "authInternalUsers": [user]}
        off = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
        self._settings, self._clip, self._processes = folder / "mediamtx.yml", clip, []
        self._settings.write_text(json.dumps({**settings, **off, "readTimeout": "60s", "paths": {"door": {}}}))

    def start(self):
        self.process = subprocess.Popen(["mediamtx", self._settings], stdout=subprocess.PIPE, text=True)
        self._processes.append(self.process)
        next(line for line in self.process.stdout if "[RTSP]" in line)
        feed = ["-re", "-stream_loop", "-1", "-i", self._clip, "-c:v", "libx264", "-tune", "zerolatency", "-g", "5"]
        output = ["-preset", "ultrafast", "-pix_fmt", "yuv420p", "-f", "rtsp", "-rtsp_transport", "tcp", self.url]
        self._processes.append(subprocess.Popen(["ffmpeg", "-nostdin", "-loglevel", "quiet", *feed, *output]))
        next(line for line in self.process.stdout if "is publishing" in line)

    def kill(self):
        while self._processes:
            with self._processes.pop() as process:
                process.kill()


@pytest.fixture
def server(clip, tmp_path):
    server = Server(clip, tmp_path)
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Detector(backend="cpu", size=128, threads=1, cache_dir=tmp_path_factory.mktemp("cache")) as detector:
        yield detector


@contextmanager
def steps_of(stream):
    """Stops by itself, so that a source that never comes back fails the test instead of hanging it."""
    timer = threading.Timer(PATIENCE, stream.stop)
    timer.start()
    try:
        with closing(iter(stream)) as steps:
            yield steps
    finally:
        timer.cancel()


def next_event(steps):
    return next((step, step.events[0]) for step in steps if step.events)


@needs_server
def test_a_slow_consumer_stays_within_two_frames_of_a_quick_one(small, server):
    quick, newest = small.stream(server.url), []

    def keep_up():
        for step in quick:
            newest.append(stamp(step))

    thread = threading.Thread(target=keep_up)
    thread.start()
    try:
        with steps_of(small.stream(server.url)) as steps:
            lags, numbers = [], []
            for step in steps:
                if len(newest) > RATE:
                    lags.append((newest[-1] - stamp(step) + FRAMES // 2) % FRAMES - FRAMES // 2)
                    numbers.append(step.number)
                if len(lags) == 10:
                    break
                time.sleep(5 / RATE)
    finally:
        quick.stop()
        thread.join()
    assert len(lags) == 10 and max(lags[2:]) <= 2
    assert numbers[-1] - numbers[0] >= 36  # the frames between were dropped, not queued


@needs_server
@pytest.mark.parametrize("outage", ["killed", "frozen"])
def test_the_stream_resumes_by_itself(small, server, outage, caplog, capfd):
    with steps_of(small.stream(server.url, tracker=Tracker(leave_after=0.5))) as steps:
        assert next_event(steps)[1].kind == "arrived"
        server.kill() if outage == "killed" else server.process.send_signal(signal.SIGSTOP)
        step, event = next_event(steps)
        assert event.kind == "left" and step.repeated and not step.tracks
        server.start() if outage == "killed" else server.process.send_signal(signal.SIGCONT)
        step, event = next_event(steps)
        assert (event.kind, event.track.id, step.live) == ("arrived", 2, True)
    assert "reconnecting" in caplog.text and "is back" in caplog.text
    assert "hunter2" not in caplog.text + "".join(capfd.readouterr()) + repr(step)


@needs_server
def test_a_source_that_is_down_at_the_start_raises_unless_told_to_wait(small, server, capfd):
    server.kill()
    with pytest.raises(SourceError, match=r"kiosk:\*\*\*@127.*server is up"):
        next(iter(small.stream(server.url)))
    restart = threading.Timer(0.5, server.start)
    restart.start()
    with steps_of(small.stream(server.url, wait=True)) as steps:
        assert next(steps).number >= 0
    restart.join()
    assert "hunter2" not in "".join(capfd.readouterr())


@needs_server
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_in_good_order(server, tmp_path, number):
    command = [
        sys.executable,
        "-m",
        "edgeface",
        "detect",
        server.url,
        "--events",
        "--size",
        "128",
        "--out",
        tmp_path / "a.mp4",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        first = process.stdout.readline()  # arrives only if it is flushed
        process.send_signal(number)
        rest, errors = process.communicate()
        watchdog.cancel()
    assert process.returncode == 0, errors
    assert [json.loads(line)["event"] for line in (first, rest)] == ["arrived", "left"]
    assert json.loads(first)["clock"] and "hunter2" not in first + rest + errors
    assert cv2.VideoCapture(str(tmp_path / "a.mp4")).read()[0]  # an unfinished MP4 does not open


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/camera":
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        picture = cv2.imencode(".jpg", np.zeros((32, 32, 3), np.uint8))[1].tobytes()
        for _ in range(10):
            self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + picture + b"\r\n")

    def log_message(self, *arguments):
        pass


def test_http_serves_files_whole_and_cameras_for_ever(small, clip):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=clip.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            with steps_of(small.stream(f"{address}/{clip.name}")) as steps:
                assert [stamp(step) for step in steps] == list(range(FRAMES))
            with steps_of(small.stream(f"{address}/camera")) as steps:
                assert next(step for step in steps if step.number > 20).live  # its third connection
        finally:
            server.shutdown()
