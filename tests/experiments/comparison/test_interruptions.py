"""Real processes, real signals and a real Dask cluster on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")

# The run with seed 1 waits in mid-training for as long as the file "gate" exists.
HELD = "--algos dqn --envs Probe-v0 --seeds 3 --steps 40 --eval-freq 20 --env-kwargs gate:{folder}/gate"
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def start(request):
    started = []

    def start(*arguments, cwd=None):
        environment = {**os.environ, "PYTHONPATH": str(request.config.rootpath)}
        # A shell ignores SIGINT in its background jobs, and their children inherit that.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        started.append(subprocess.Popen([sys.executable, "-m", *arguments], env=environment, cwd=cwd, **options))
        signal.signal(signal.SIGINT, previous)
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


def gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@pytest.mark.parametrize(("ctrl_c", "jobs", "finished"), [(True, 2, [0, 2]), (False, 1, [0])])
def test_after_ctrl_c_or_a_kill_the_same_command_runs_the_rest(compare, start, ctrl_c, jobs, finished):
    (compare.folder / "gate").touch()
    process = start("sb3_hodgeflow", *compare.arguments(f"{HELD} --jobs {jobs}"))
    compare.held_pid()
    compare.wait(lambda: len(compare.stamps()) == len(finished))
    children = psutil.Process(process.pid).children(recursive=True)
    if ctrl_c:
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.kill()
    output, _ = process.communicate()
    assert process.returncode == (130 if ctrl_c else -signal.SIGKILL)
    assert "Traceback" not in output and ("same command" in output) == ctrl_c
    compare.wait(lambda: gone(children))
    assert [record["seed"] for record in compare.records()] == finished
    assert not list(compare.out.glob("failed/*"))

    before = compare.stamps()
    (compare.folder / "gate").unlink()
    assert compare(HELD) == 0
    assert len(compare.stamps()) == 3 and before.items() <= compare.stamps().items()


def test_a_cluster_survives_a_killed_worker_and_gives_the_local_results(compare, start):
    pytest.importorskip("distributed")
    contact = compare.folder / "scheduler.json"
    processes = [start("dask", "scheduler", "--port", "0", "--scheduler-file", str(contact), *LOOPBACK)]
    address = json.loads(compare.wait(lambda: contact.exists() and contact.read_text()))["address"]

    def start_worker(name, nanny):
        (home := compare.folder / name).mkdir()
        options = ["--nthreads", "1", nanny, "--local-directory", str(home)]
        processes.append(start("dask", "worker", address, *options, *LOOPBACK, cwd=home))

    (compare.folder / "gate").touch()
    command = HELD.replace("Probe", "Gambler")
    start_worker("doomed", "--no-nanny")
    with ThreadPoolExecutor(1) as thread:
        status = thread.submit(compare, f"{command} --scheduler {address}")
        try:
            psutil.Process(first := compare.held_pid()).kill()  # The run alone: its worker tries again.
            (compare.folder / f"gate.{first}").unlink()
            run = psutil.Process(compare.held_pid())
            compare.config.rename(compare.folder / "moved.yml")  # The second worker never sees this file.
            start_worker("survivor", "--nanny")  # Under a nanny, a worker is a daemon process.
            processes[1].kill()
            compare.wait(lambda: gone([run]))
        finally:
            (compare.folder / "gate").unlink()
        assert status.result() == 0, compare.stderr

    family = [
        p
        for top in (processes[0], processes[2])
        for p in [psutil.Process(top.pid), *psutil.Process(top.pid).children()]
    ]
    assert {c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    remote = [(record["key"], record["seed"], record["final_returns"]) for record in compare.records()]
    compare.write_config()
    compare.out = compare.folder / "local"
    assert compare(command) == 0
    assert len(remote) == 3 and remote == [(r["key"], r["seed"], r["final_returns"]) for r in compare.records()]


def test_a_scheduler_that_does_not_answer(compare):
    dask = pytest.importorskip("dask")
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unused.bind(("127.0.0.1", 0))
        assert compare(f"{HELD} --scheduler tcp://127.0.0.1:{unused.getsockname()[1]}") == 2
    assert "no Dask scheduler answers" in compare.stderr and not compare.out.exists()
