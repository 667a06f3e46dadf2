"""From a historian's file to compiled C that controls TCLab's model of a heater.

It needs `pip install tclab` and a C compiler. Any further arguments go to `hodgeflow train`.
"""

import argparse
import csv
import ctypes
import os
import random
import subprocess
import sys
from collections import deque
from pathlib import Path

import tclab

SCAN, HOUR = 10, 360  # seconds, and scans
STATUS = ("ok", "outside", "bad reading")


class Rig:
    """Heater 1 of TCLab's model, whose power arrives 20 s late."""

    def __init__(self) -> None:
        self.lab, self.pipe, self.seconds = tclab.TCLabModel(synced=False), deque([0.0, 0.0]), 0
        self.lab.tlast = 0

    def scan(self, power: float) -> float:
        """Returns the next reading."""
        self.pipe.append(power)
        self.lab.Q1(self.pipe.popleft())
        self.seconds += SCAN
        self.lab.update(self.seconds)
        return self.lab.T1


def write_log(path: Path, hours: int) -> None:
    """The loop in service under a PI controller, with a new set point about once an hour and a changing room."""
    rig, reading, set_point, integral = Rig(), 21.0, 40.0, 0.0
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["time [s]", "TIC1.PV [degC]", "TIC1.SP [degC]", "TIC1.OP [%]"])
        for _ in range(hours * HOUR):
            if random.random() < 1 / HOUR:
                set_point = round(random.uniform(30, 55), 1)
            if random.random() < 1 / 80:
                rig.lab.Ta = random.uniform(16, 26)
            power = min(max(integral + 3.7 * (set_point - reading), 0), 100)
            integral += (power - integral) * SCAN / 150
            rows.writerow([rig.seconds, round(reading, 2), set_point, round(power, 2)])
            reading = rig.scan(power)


def build(folder: Path) -> ctypes.CDLL:
    library, sources = folder / "plc.so", [Path(__file__).with_name("plc.c"), folder / "controller.c"]
    flags = ["-std=c99", "-O2", "-Wall", "-shared", "-fPIC", f"-I{folder}"]
    subprocess.run([os.environ.get("CC", "cc"), *flags, *sources, "-lm", "-o", library], check=True)
    return ctypes.CDLL(str(library.resolve()))


def commission(plc: ctypes.CDLL, path: Path) -> None:
    """Warm up in manual, switch to automatic, raise the set point, and lose the sensor for a minute."""
    rig, reading, set_point = Rig(), 21.0, 0.0
    automatic, power = ctypes.c_int(0), ctypes.c_float(35.0)
    events = {
        149: "in manual",
        150: "switched to automatic",
        200: "the set point rises by 5 degrees",
        299: "settled",
        300: "the sensor fails",
        306: "the sensor is back",
        399: "the end",
    }
    plc.plc_start()
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["scan", "reading", "set point", "power", "status"])
        for scan in range(400):
            automatic.value |= scan == 150
            set_point = set_point + 5 * (scan == 200) if automatic.value else round(reading, 1)
            shown = -9999.0 if 300 <= scan < 306 else reading
            status = plc.plc_scan(
                ctypes.c_float(shown), ctypes.c_float(set_point), ctypes.byref(automatic), ctypes.byref(power)
            )
            rows.writerow([scan, shown, set_point, power.value, STATUS[status]])
            if scan in events:
                figures = f"reading {shown:7.1f}  set point {set_point:4.1f}  power {power.value:5.1f}%"
                print(f"{scan * SCAN / 60:5.1f} min  {figures}  {STATUS[status]:<11}  {events[scan]}")
            reading = rig.scan(power.value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/tclab"))
    parser.add_argument("--hours", type=int, default=72, help="the length of the log")
    args, flags = parser.parse_known_args()
    args.out.mkdir(parents=True, exist_ok=True)
    log, loop = args.out / "historian.csv", args.out / "loop"

    random.seed(0)
    write_log(log, args.hours)
    subprocess.run([sys.executable, "-m", "sb3_hodgeflow", "train", log, "--out", loop, *flags], check=True)
    commission(build(loop), args.out / "commissioning.csv")


if __name__ == "__main__":
    main()
