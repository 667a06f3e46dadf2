"""A new user's way, outside the checkout: install the last commit, run `hodgeflow train`, run the exported file.

The package is installed from a built wheel and then from a git URL. The controller runs with NumPy alone.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PLANT = "from sb3_hodgeflow.envs import Heater, PIController\n\npi = PIController()\n"
RECORD = """
from my_plant import pi
from sb3_hodgeflow import record

record("hodgeflow/Heater-v0", pi, n_steps={steps}, noise=0.2, seed=0).to_csv("plant.csv")
"""
RUN = """
from importlib.metadata import distributions
from controller import Controller

assert [package.name for package in distributions()] == ["numpy"]
controller = Controller()
valves = [float(controller([temperature, 318.0])[0]) for temperature in (310.0, 314.0, 318.0, 322.0, 326.0)]
assert all(0 <= valve <= 100 for valve in valves)
print("With NumPy alone, the valve opens to", [round(valve) for valve in valves])
"""


def run(*command: object, cwd: Path) -> None:
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    subprocess.run(list(map(str, command)), cwd=cwd, env=variables, check=True)


def pip(programs: Path, *arguments: object) -> None:
    """This pip, acting on an environment that has none."""
    run(sys.executable, "-m", "pip", "--quiet", "--python", programs / "python", *arguments, cwd=programs)


def environment(folder: Path) -> Path:
    """Make an empty environment if there is none, and return the folder of its programs."""
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
    return folder / ("Scripts" if os.name == "nt" else "bin")


def main(work: Path, steps: int) -> None:
    full, bare = environment(work / "full"), environment(work / "bare")
    url = f"git+{ROOT.as_uri()}@{subprocess.check_output(['git', 'rev-parse', 'HEAD'], cwd=ROOT, text=True).strip()}"
    pip(bare, "install", "--no-compile", "numpy")
    run(sys.executable, "-m", "pip", "--quiet", "wheel", "--no-deps", "--wheel-dir", work, url, cwd=work)
    wheel = next(work.glob("sb3_hodgeflow-*.whl"))
    pip(full, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)

    for way, source in (("wheel", wheel), ("git", url)):
        print(f"Installed from the {way}", flush=True)
        pip(full, "install", "--no-deps", "--force-reinstall", source)
        folder = Path(tempfile.mkdtemp(prefix=way, dir=work))
        (folder / "my_plant.py").write_text(PLANT)
        run(full / "python", "-c", RECORD.format(steps=min(steps, 20_000)), cwd=folder)
        for out, job in (("plant", ["my_plant:Heater", "--controller", "my_plant:pi"]), ("log", ["plant.csv"])):
            run(full / "hodgeflow", "train", *job, "--out", out, "--steps", steps, cwd=folder)
            assert all((folder / out / name).is_file() for name in ("model.zip", "controller.py", "report.html"))
            run(bare / "python", "-c", RUN, cwd=folder / out)
    print("Both commands ran from both installations.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000, help="of each training and of the log (default: 3000)")
    parser.add_argument("--work", type=Path, help="a folder that keeps the environments for the next run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (work := Path(args.work or temporary).resolve()).mkdir(parents=True, exist_ok=True)
        main(work, args.steps)
