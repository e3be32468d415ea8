"""Runs a test file's `CASES` on our stand-in and on real FBGEMM, each in a process of its own."""

import concurrent.futures
import datetime
import pickle
import runpy
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

import support

SIDES = ("dispatch", "fbgemm")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": support.ROOT / "tests"}
side, folder = None, None  # Set in the processes that run the cases.


class Results:
    def __init__(self, test_file, folder, ranks=1):
        def run(side):
            support.run("-m", __name__, side, test_file, folder, ranks, env=LOOPBACK)
            return [pickle.loads((folder / f"{side}-{n}").read_bytes()) for n in range(ranks)]

        with concurrent.futures.ThreadPoolExecutor() as pool:
            self.found = dict(zip(SIDES, pool.map(run, SIDES), strict=True))

    def of(self, case, side):
        """What it returned on each rank."""
        values, failures = zip(*(results[case] for results in self.found[side]), strict=True)
        assert not any(failures), f"on {side}:\n" + "\n".join(filter(None, failures))
        return list(values)

    def compare(self, case, tolerance=1e-5):
        ours, theirs = (self.of(case, side) for side in SIDES)
        torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


def choose(name):
    """Ours must run on the CPU plugin: the reference is an error for the look-ups and steps."""
    global side
    side = name
    torch.set_num_threads(1)
    if side == "dispatch":
        import dispatch.torch.fbgemm
        from dispatch.runtime import routes

        def bind(spec, signature, offer, *rest, bind=routes.bind):
            assert not (offer.backend == "numpy" and "table_batched" in spec.name), signature
            return bind(spec, signature, offer, *rest)

        dispatch.torch.fbgemm.install()
        dispatch.set_num_threads(1)
        routes.bind = bind


def _run_cases(rank, cases, ranks):
    torch.set_num_threads(1)
    if ranks > 1:
        store = dist.FileStore(str(folder / f"{side}-store"), ranks)
        timeout = datetime.timedelta(minutes=10)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=timeout)
    results = {}
    for name, case in cases.items():
        torch.manual_seed(0)
        try:
            results[name] = case(), None
        except Exception:
            results[name] = None, traceback.format_exc()
    (folder / f"{side}-{rank}").write_bytes(pickle.dumps(results))
    if ranks > 1:
        dist.destroy_process_group()


def main(name, test_file, path, ranks):
    global folder
    folder = Path(path)
    choose(name)
    arguments = runpy.run_path(test_file)["CASES"], int(ranks)
    torch.multiprocessing.start_processes(_run_cases, arguments, int(ranks), start_method="fork")


if __name__ == "__main__":
    from support import fbgemm_sides  # The copy that the cases import.

    fbgemm_sides.main(*sys.argv[1:])
