"""Running the commands of `make gpu-check`: each into a log, and none past its step's end."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[3]
GRACE_SECONDS = 2
# Each takes a context on the GPU, and PyTorch's compiler takes several cores.
MOST_AT_ONCE = 8

signals_received = []


def catch_signals():
    """Each command has a process group of its own, which signals to ours do not reach."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, frame: signals_received.append(received))


class Jobs:
    """The commands of one step. They import from `folder/site` and from the repository."""

    def __init__(self, folder, seconds):
        self.folder, self.site = folder, folder / "site"
        self.end = time.monotonic() + seconds

    def run(self, name, *command, shown=1, **variables):
        """Print how it went, with the last lines of its log, and return whether it passed."""
        log, start = self.folder / f"{name}.log", time.monotonic()
        paths = (str(self.site), str(ROOT), os.environ.get("PYTHONPATH"))
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **variables}
        with log.open("w") as stream:
            verdict = self._why_not() or self._verdict_on(command, env, stream)
        lines = log.read_text(errors="replace").splitlines()
        lines = lines[-(shown if verdict == "passed" else max(shown, 25)) :]
        heading = f"{name}: {verdict} in {time.monotonic() - start:.0f} s"
        print("\n    ".join([heading, *lines]), flush=True)
        return verdict == "passed"

    def test(self, name, *arguments, under=(), **variables):
        """A test that is skipped has shown nothing, so it counts as failed."""
        report = self.folder / f"{name}.xml"
        pytest = (*under, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
        variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if not self.run(name, *pytest, f"--junitxml={report}", *arguments, **variables):
            return False
        skips = [skip.get("message") for skip in ElementTree.parse(report).iter("skipped")]
        if skips:
            print(f"{name}: FAILED, since {len(skips)} were skipped: {set(skips)}", flush=True)
        return not skips

    def side_by_side(self, job, items):
        """Whether all pass. A failure stops no other."""
        with ThreadPoolExecutor(min(MOST_AT_ONCE, os.cpu_count())) as threads:
            return all([*threads.map(job, items)])

    def _why_not(self):
        if signals_received:
            return "STOPPED"
        return "OUT OF TIME" if time.monotonic() > self.end else None

    def _verdict_on(self, command, env, log):
        try:
            child = subprocess.Popen(
                list(map(str, command)),
                cwd=ROOT,
                env=env,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return f"NOT RUN ({error})"
        while child.poll() is None:
            if verdict := self._why_not():
                _stop(child)
                return verdict
            time.sleep(0.1)
        return "FAILED" if child.returncode else "passed"


def _stop(child):
    """Ninja's compilers are in process groups of their own, so it must get to end them."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
