"""Two ranks in two network namespaces, with MPI over TCP: the plan that each speed of the link leads to.

The namespaces are joined by a pair of virtual Ethernet devices, which `tc` slows down. Assay is told nothing
of that: it measures the link. The last column is the plan of the first row, run on each row's link. This
needs Linux, root, iproute2 and MPICH, and it removes what it has made.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from assay import parallel
from assay.parallel.world import world
from benchmarks import ranks
from benchmarks.training_steps import MODELS

DEVICE = "link0"  # in both namespaces; the machine's own has no part in it
OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": DEVICE,
    "UCX_TLS": "tcp,self",
    "UCX_NET_DEVICES": DEVICE,
}
UNLIMITED = "unlimited"
SECONDS_FOR_A_JOB = 150


def must(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        needs = "This needs root, and a kernel with network namespaces, veth and tbf"
        sys.exit(f"`{' '.join(command)}` failed: {done.stderr.strip()}\n{needs}.")
    return done.stdout


@contextlib.contextmanager
def joined_namespaces() -> Iterator[list[str]]:
    names = [f"assay-{os.getpid()}-{rank}" for rank in range(2)]
    with contextlib.ExitStack() as stack:
        for name in names:
            must("ip", "netns", "add", name)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])  # which takes its device along
        must("ip", "-n", names[0], "link", "add", DEVICE, "type", "veth", "peer", DEVICE, "netns", names[1])
        for number, name in enumerate(names, 1):
            must("ip", "-n", name, "address", "add", f"10.0.0.{number}/24", "dev", DEVICE)
            for device in (DEVICE, "lo"):
                must("ip", "-n", name, "link", "set", device, "up")
        # The kernel takes up to a second to notice, and MPI passes over a device that is down.
        for _ in range(50):
            if all("state UP" in must("ip", "-n", name, "link", "show", DEVICE) for name in names):
                break
            time.sleep(0.1)
        yield names


def slow_down(names: Sequence[str], rate: str) -> None:
    queue = ["pfifo"] if rate == UNLIMITED else ["tbf", "rate", rate, "burst", "16kb", "latency", "500ms"]
    for name in names:
        must("tc", "-n", name, "qdisc", "replace", "dev", DEVICE, "root", *queue)


def run_job(names: Sequence[str], arguments: Sequence[str]) -> None:
    command = [ranks.mpiexec()]
    for name in names:
        command += "-n", "1", "ip", "netns", "exec", name, sys.executable, "-m", "benchmarks.slow_link"
        command += *arguments, ":"
    with subprocess.Popen(command[:-1], env=os.environ | ranks.ONE_THREAD | OVER_TCP) as job:
        try:
            status = job.wait(SECONDS_FOR_A_JOB)
        except subprocess.TimeoutExpired:
            sys.exit(f"the job took over {SECONDS_FOR_A_JOB} s; try a faster link or a smaller model")
        finally:
            job.terminate()  # on which mpiexec ends its ranks
    if status:
        sys.exit(f"the job ended with status {status}")


def bytes_sent() -> int:
    return int(Path(f"/sys/class/net/{DEVICE}/statistics/tx_bytes").read_text())


def on_ranks(model: str, folder: Path, seconds: float) -> None:
    """Leaves its figures in the folder, and its plan if that is the first."""
    training, first = MODELS[model](), folder / "first.json"
    plan = ranks.find_plan(training)
    world().from_first("saves the first plan", lambda: None if first.exists() else plan.save(first))
    runs = [ranks.trainer(training, each) for each in (plan, parallel.Plan.load(first))]
    losses = [[run() for _ in range(2)] for run in runs]
    np.testing.assert_allclose(*losses, 1e-3, err_msg="the plans disagree")
    before = bytes_sent()
    runs[0]()
    world().everyone(None)  # by now the other rank has it all
    sent = bytes_sent() - before
    times = ranks.time_in_turns(runs, seconds)
    if world().rank == 0:
        link = plan.cluster.between if plan.cluster.nodes > 1 else sys.exit("MPI found shared memory")
        row = [f"{link.bandwidth / 1e6:,.1f}", f"{sent / 1e3:,.1f}"]
        row += [f"{1e3 * x:.1f}" for x in (plan.seconds, *times)]
        (folder / "row.json").write_text(json.dumps({"row": row, "plan": str(plan)}))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow_link", description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="wide_mlp")
    parser.add_argument(
        "--rates", nargs="+", default=[UNLIMITED, "1gbit", "100mbit", "25mbit"], help="as for tc"
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="of steps for each plan")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)  # given to the ranks
    options = parser.parse_args()
    if options.folder:
        return on_ranks(options.model, options.folder, options.seconds)
    if not shutil.which("ip") or not shutil.which("tc"):
        sys.exit("This needs `ip` and `tc`, from the package iproute2.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("ended by a signal"))  # so that it still cleans up

    titles = "link", "measured MB/s", "kB sent in a step", "predicted ms", "ms", "ms with the first plan"
    table = Table(*titles, box=box.MARKDOWN)
    with joined_namespaces() as names, tempfile.TemporaryDirectory() as folder:
        for rate in options.rates:
            slow_down(names, rate)
            run_job(names, ["--model", options.model, "--seconds", str(options.seconds), "--folder", folder])
            found = json.loads(Path(folder, "row.json").read_text())
            table.add_row(rate, *found["row"])
            print(f"{rate}:\n{found['plan']}\n", flush=True)
    Console(width=200).print(table)


if __name__ == "__main__":
    main()
