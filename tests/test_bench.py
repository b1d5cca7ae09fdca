import errno
import json
import os
import sys

import cv2
import pytest

from edgeface import jetson

QUICK = "--seconds", 0.05, "--size", 128, "--threads", 1


def monitor(number, rails):
    """An INA3221's files, for rails of (name, millivolts, milliamperes)."""
    files = {"name": "ina3221", "in7_label": "sum of shunt voltages", "in7_input": 9000, "curr4_input": 9000}
    for channel, (name, millivolts, milliamperes) in enumerate(rails, 1):
        files |= {f"in{channel}_label": name, f"in{channel}_input": millivolts, f"curr{channel}_input": milliamperes}
    return {f"class/hwmon/hwmon{number}/{name}": value for name, value in files.items()}


ORIN_NANO = monitor(1, [("VDD_IN", 5000, 1600), ("VDD_CPU_GPU_CV", 5000, 600), ("VDD_SOC", 5000, 400)])
AGX_ORIN = monitor(1, [("VDD_GPU_SOC", 20000, 500), ("VDD_CPU_CV", 20000, 100), ("VIN_SYS_5V0", 5000, 1000)])
AGX_ORIN |= monitor(2, [("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 200)])
THOR = monitor(4, [("VDD_GPU", 12000, 1000), ("VDD_CPU_SOC_MSS", 12000, 1000), ("VIN_SYS_5V0", 5000, 1000)])
THOR |= {"class/hwmon/hwmon5/name": "ina238", "class/hwmon/hwmon5/label": "VIN"}
THOR |= {"class/hwmon/hwmon5/power1_input": 40_000_000}
OTHER_SENSORS = {
    "devices/system/cpu/cpufreq/policy4/scaling_cur_freq": 1_728_000,
    "class/devfreq/17000000.gpu/cur_freq": 918_000_000,
    "class/thermal/thermal_zone0/type": "cpu-thermal",
    "class/thermal/thermal_zone0/temp": 51_500,
    "class/thermal/thermal_zone1/type": "gpu-thermal",
    "class/thermal/thermal_zone1/temp": -256_000,
    "class/thermal/thermal_zone2/type": "cv0-thermal",
    "class/thermal/thermal_zone2/temp": "EAGAIN",
    "class/hwmon/hwmon0/name": "pwmfan",
}


@pytest.fixture
def board(tmp_path, monkeypatch):
    """Makes this machine look like a Jetson that has the given files in sysfs."""

    def imitate(files):
        for name, value in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    def read(descriptor, count, real=os.read):
        if (data := real(descriptor, count)) == b"EAGAIN\n":
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        return data

    imitate({"release": "# R36 (release), REVISION: 4.3", "nvpmodel": "#!/bin/sh\nprintf 'NV Power Mode: 25W\\n1\\n'"})
    (tmp_path / "nvpmodel").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("edgeface.errors.JETSON_RELEASE", tmp_path / "release")
    monkeypatch.setattr(jetson, "SYSFS", tmp_path)
    monkeypatch.setattr(os, "read", read)
    return imitate


@pytest.mark.parametrize(("rails", "watts"), [(ORIN_NANO, 8), (AGX_ORIN, 17), (THOR, 40)])
def test_energy_counts_no_rail_twice(board, rails, watts):
    board(rails | OTHER_SENSORS)
    report = jetson.under_load(lambda: 200)
    assert report["energy_per_frame_mj"] == pytest.approx(1000 * watts / 200)
    assert not {"NC", "sum of shunt voltages"} & report["power_w"].keys()
    assert report["clocks_mhz"] == {"17000000.gpu": 918, "cpu4": 1728}
    assert (report["temperature_c"], report["power_mode"]) == ({"cpu": 51.5}, "25W")


def test_unknown_rails_give_no_energy_and_a_container_no_mode(board, tmp_path):
    board(monitor(1, [("CARRIER_3V3", 3300, 1000)]))
    (tmp_path / "nvpmodel").unlink()
    report = jetson.under_load(lambda: 200)
    assert report["power_w"] == {"CARRIER_3V3": 3.3} and "energy_per_frame_mj" not in report
    assert report["power_mode"].startswith("unknown")


def test_bench_and_doctor_on_a_jetson(board, cli):
    board(ORIN_NANO | OTHER_SENSORS)
    status, out, _ = cli("bench", *QUICK)
    assert status == 0 and "energy_per_frame_mj" in out
    assert "power_mode          25W" in out and "17000000.gpu 918, cpu4 1728" in out and "VDD_IN 8," in out
    assert "power mode   25W" in cli("doctor")[1]


def test_out_holds_what_json_prints_and_a_plot(cli, tmp_path):
    status, out, _ = cli("bench", *QUICK, "--json", "--out", tmp_path)
    assert status == 0 and (tmp_path / "bench.json").read_text() == out
    assert "power_mode" not in json.loads(out)
    assert cv2.imread(str(tmp_path / "bench.png")).std() > 10


def test_a_comparison_goes_on_past_a_setting_that_fails(cli, tmp_path):
    compared = "--compare", "backend", "tensorrt", "cpu", "--compare", "precision", "fp32", "int8"
    status, out, errors = cli("bench", *QUICK, *compared, "--out", tmp_path)
    reports = json.loads((tmp_path / "bench.json").read_text())
    assert status == 1 and errors.count("edgeface: error: backend tensorrt, precision") == 2
    assert ["error" in report for report in reports] == [True, True, False, False]
    assert [report["detector"] for report in reports[2:]] == [f"face, cpu, {p}, size 128" for p in ("fp32", "int8")]
    rows = [line.split() for line in out.splitlines()]
    assert ["--precision", "fp32", "int8"] in rows and sum(row[:1] == ["call_ms"] for row in rows) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--compare", "colour", "red"], "must be one of model"),
        (["--compare", "precision"], "with its values"),
        (["--compare", "size", 64, "--compare", "size", 96], "once"),
        (["--compare", "precision", "fp32", "fp8"], "invalid choice"),
        (["--compare", "frames", "big"], "WIDTHxHEIGHT"),
        (["--compare", "size", *range(1, 34)], "33 combinations"),
        (["--out", __file__], "cannot use"),
    ],
)
def test_bad_options_are_refused_before_any_timing(cli, arguments, message):
    status, out, errors = cli("bench", "--seconds", 3600, *arguments)
    assert (status, out) == (1, "") and message in errors


def test_out_without_matplotlib_says_so_at_once(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, _, errors = cli("bench", "--seconds", 3600, "--out", tmp_path)
    assert status == 1 and "pip install matplotlib" in errors
