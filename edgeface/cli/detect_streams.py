"""`edgeface detect` on videos and live sources."""

from __future__ import annotations

import argparse
import json
import signal
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path

from tqdm import tqdm

from ..backends.cpu import default_threads
from ..errors import OptionError, SourceError, redact
from ..streaming.outputs import CODECS, VideoFile, Window
from ..streaming.sources import parse_source
from ..streaming.stream import Step, Stream
from ..tracking import Tracker
from .console import complain, count, mask_words, plan_outputs, say
from .options import make_detector


def detect_in_streams(options: argparse.Namespace) -> int:
    tracker = Tracker(region=options.region and tuple(options.region), min_size=options.min_size)
    files: list[str] = []
    others: list[str] = []
    failures = 0
    for text in dict.fromkeys(options.inputs):
        try:
            (files if parse_source(text).kind == "file" else others).append(text)
        except SourceError as error:
            failures += 1
            complain(error)
    if len(set(map(redact, others))) < len(others):
        raise OptionError("two sources differ only in their password or key, which is never shown; run them apart")
    names = {text: Path(Path(text).name) for text in files}
    names.update({text: Path(f"source-{number}") for number, text in enumerate(others, 1)})
    targets = plan_outputs(names, options.out, list(CODECS), map(Path, files)) if options.out else {}
    if options.threads is None:
        options.threads = default_threads(spare=1)  # a core for decoding

    with make_detector(options) as detector:
        # Files take turns, so that a bad one spoils no other; live sources run together.
        for group in filter(None, [*([file] for file in files), others]):
            stream = detector.stream(group, rotate=options.rotate, tracker=tracker, wait=options.wait)
            try:
                with _stopped_by_signals(stream) as signals:
                    quit_by_user = _consume(stream, {redact(text): targets.get(text) for text in group}, options)
            except SourceError as error:
                failures += 1
                complain(error)
                continue
            if signals:  # a live source has no other end, but a file was left unfinished
                return 128 + signals[0] if group is not others else min(failures, 1)
            if quit_by_user:
                break
    return min(failures, 1)


@contextmanager
def _stopped_by_signals(stream: Stream) -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM ends the stream in good order; a second acts as usual."""
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, previous[number])
        stream.stop()

    previous = {int(number): signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _consume(stream: Stream, targets: Mapping[str, Path | None], options: argparse.Namespace) -> bool:
    """Print, record and show every step. Tells whether the user quit in a window."""
    tally: Counter[str] = Counter()
    quit_by_user, start = False, time.monotonic()
    with ExitStack() as stack:
        steps = stack.enter_context(closing(iter(stream)))  # closed last: a stalled camera must not delay the files
        videos = {name: stack.enter_context(closing(VideoFile(path))) for name, path in targets.items() if path}
        windows = {name: stack.enter_context(closing(Window(name))) for name in targets if options.show}
        bar = stack.enter_context(tqdm(unit=" frames", delay=1, leave=False, disable=None))
        for step in steps:
            _print(step, options)
            tally.update(event.kind for event in step.events)
            if step.repeated:
                continue
            tally["frames"] += 1
            bar.total = step.frame_count if len(targets) == 1 else None
            bar.update()
            if videos or windows:
                canvas = step.draw()
                if videos:
                    videos[step.source].write(canvas, step)
                if windows and not quit_by_user and not windows[step.source].play(canvas, step):
                    quit_by_user = True
                    stream.stop()
        rate = tally["frames"] / (time.monotonic() - start)
    totals = f"{count(tally['arrived'], 'visitor')} in {count(tally['frames'], 'frame')}"
    say(f"{', '.join(targets)}: {totals}, at {rate:.1f} frames a second", to_stderr=True)
    return quit_by_user


def _print(step: Step, options: argparse.Namespace) -> None:
    if options.json and not step.repeated:
        say(json.dumps(step.to_dict()))
    for event in step.events:
        clock = datetime.now().astimezone().isoformat(timespec="milliseconds") if step.live else None
        if options.events:
            say(json.dumps({**event.to_dict(), "source": step.source, "clock": clock}))
        elif not options.json:
            track = event.track
            detail = {"arrived": mask_words(track.wears_mask), "left": f" after {track.dwell:.1f} s"}.get(
                event.kind, ""
            )
            say(f"{step.source} {clock or f'{event.time:.1f} s'}: visitor {track.id} {event.kind}{detail}")
