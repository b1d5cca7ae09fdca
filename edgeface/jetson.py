"""A Jetson's power mode, clocks, temperatures and power draw, from nvpmodel and sysfs."""

from __future__ import annotations

import os
import re
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

SYSFS = Path("/sys")
_SAMPLE_SECONDS = 0.1
_ZONE_OFF = -256  # degrees that a zone may report while its unit is powered down
# Rails overlap, so only these add up to the whole: Thor's kit; Orin NX and Nano; AGX Orin.
_WHOLE_SUPPLIES = (("VIN",), ("VDD_IN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))

Reading = tuple[str, str, float]
"""The kind of sensor, its name and its value."""


def power_mode() -> str:
    try:
        answer = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        answer = ""
    mode = re.search(r"NV Power Mode: *(\S+)", answer)
    return mode[1] if mode else "unknown, as `nvpmodel -q` names none"


def under_load(work: Callable[[], float]) -> dict[str, Any]:
    """Mean clocks and power, and the highest temperatures, while `work` runs. It gives its frames a second."""
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    done = threading.Event()

    def sample() -> None:
        while True:
            for kind, name, value in _readings():
                samples[kind][name].append(value)
            if done.wait(_SAMPLE_SECONDS):
                return

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            frames_per_second = work()
        finally:
            done.set()
        sampling.result()
    report: dict[str, Any] = {"power_mode": power_mode()}
    for kind, summary in (("clocks_mhz", fmean), ("temperature_c", max), ("power_w", fmean)):
        report[kind] = {name: summary(values) for name, values in sorted(samples[kind].items())}
    if rails := next((rails for rails in _WHOLE_SUPPLIES if report["power_w"].keys() >= set(rails)), None):
        report["energy_per_frame_mj"] = 1000 * sum(report["power_w"][rail] for rail in rails) / frames_per_second
    return report


def _readings() -> Iterator[Reading]:
    """A sensor that is switched off, or that this user may not read, is left out."""
    for pattern, read in _SENSORS.items():
        for path in SYSFS.glob(pattern):
            with suppress(OSError, ValueError):
                yield from read(path)


def _text(path: Path) -> str:
    # Orin's idle thermal zones answer EAGAIN, which Python's file objects turn into None and then a TypeError.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 256).decode().strip()
    finally:
        os.close(descriptor)


def _cpu_clock(policy: Path) -> Iterator[Reading]:
    yield "clocks_mhz", policy.name.replace("policy", "cpu"), int(_text(policy / "scaling_cur_freq")) / 1e3


def _device_clock(device: Path) -> Iterator[Reading]:
    yield "clocks_mhz", device.name, int(_text(device / "cur_freq")) / 1e6


def _temperature(zone: Path) -> Iterator[Reading]:
    if (degrees := int(_text(zone / "temp")) / 1e3) > _ZONE_OFF:
        yield "temperature_c", _text(zone / "type").removesuffix("-thermal"), degrees


def _rail(label: Path) -> Iterator[Reading]:
    """A channel of an INA3221, which gives millivolts and milliamperes."""
    monitor, channel = label.parent, label.name[2]
    if _text(monitor / "name") == "ina3221" and (name := _text(label)) != "NC":
        millivolts, milliamperes = (int(_text(monitor / f"{kind}{channel}_input")) for kind in ("in", "curr"))
        yield "power_w", name, millivolts * milliamperes / 1e6


def _supply(microwatts: Path) -> Iterator[Reading]:
    if _text(microwatts.with_name("name")) == "ina238":
        yield "power_w", _text(microwatts.with_name("label")), int(_text(microwatts)) / 1e6


_SENSORS: dict[str, Callable[[Path], Iterator[Reading]]] = {
    "devices/system/cpu/cpufreq/policy*": _cpu_clock,
    "class/devfreq/*": _device_clock,
    "class/thermal/thermal_zone*": _temperature,
    "class/hwmon/*/in[123]_label": _rail,
    "class/hwmon/*/power1_input": _supply,
}
