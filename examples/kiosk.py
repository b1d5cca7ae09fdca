"""A kiosk's greeter: welcomes each visitor once, asks for a mask, and says goodbye.

python examples/kiosk.py [SOURCE]     # camera 0 by default
"""

import logging
import signal
import sys

from edgeface import Detector, Event, Tracker


def message(event: Event) -> str:
    visitor = event.track
    if event.kind == "arrived":
        return "Welcome!" if visitor.wears_mask else "Welcome! Please put on a mask."
    if event.kind == "mask_on":
        return "Thank you."
    if event.kind == "mask_off":
        return "Please keep your mask on."
    return f"Goodbye, after {visitor.dwell:.0f} seconds."


def main(source: str) -> None:
    logging.basicConfig(format="%(levelname)s %(message)s")  # outages and engine builds are reported here
    close_enough = Tracker(min_size=60)  # passers-by have smaller faces
    with Detector() as detector:
        stream = detector.stream(source, tracker=close_enough, wait=True)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stream.stop())
        for step in stream:
            for event in step.events:
                print(f"visitor {event.track.id}: {message(event)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "0")
