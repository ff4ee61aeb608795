"""Every study and command through each interface, cold and cached, at two sizes.

Cold is an empty store and a new MLflow database, with the weights already downloaded. The baseline
is the least that a stock script would take for the same work, from its rates here.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression

from benchmarks import plain_probes, stock
from benchmarks.cases import Case, cases
from benchmarks.processes import timed
from infra.stack import throwaway

INTERFACES = ("command", "script", "job", "python")
CLIPSKEW = str(Path(sys.executable).with_name("clipskew"))
FROM_PYTHON = (
    "import sys, yaml, runner; study, out, *rest = sys.argv[1:]; pairs = (s.split('=', 1) for s in "
    "rest); runner.run(study, out=out, **{key: yaml.safe_load(value) for key, value in pairs})"
)


def seconds_of(task: Callable[[], object]) -> float:
    task()
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def stock_script(folder: Path, count: int) -> Callable[[Case], float]:
    start = timed(
        [sys.executable, "-c", "from benchmarks import stock; stock.load_clip('ViT-B-32')"]
    )
    model, transform = stock.load_clip("ViT-B-32")
    files, tokens = [f"{folder}/{i}.jpg" for i in range(32)], torch.arange(77)[None]
    image = seconds_of(lambda: stock.embed_files(model, transform, files, 0, 32)) / 32
    step = seconds_of(lambda: stock.algorithm_1(model, tokens, torch.ones(1, 512), 5)) / 5
    x = torch.randn(count * 3 // 5, 512)
    split = x, (y := (x[:, :9].sum(1) > 0).long()), y
    probe = seconds_of(lambda: plain_probes.train(split, split, 2, 0))
    fit = seconds_of(lambda: LogisticRegression().fit(x, y))
    return lambda case: (
        start.seconds
        + case.images * image
        + case.pair_steps * step
        + case.probes * probe
        + case.fits * fit
    )


def command_of(case: Case, interface: str, out: str, store: str, submit: list[str]) -> list[str]:
    if not case.is_study:
        return [CLIPSKEW, case.name, *(own.replace("{out}", out) for own in case.arguments)]
    script = [sys.executable, f"jobs/{case.name}.py", *case.arguments, f"--out={out}"]
    variables = json.dumps({"env_vars": {"CLIPSKEW_STORE": store}})
    return {
        "command": [CLIPSKEW, "run", case.name, *script[2:]],
        "script": script,
        "job": [*submit, f"--runtime-env-json={variables}", "--", *script],
        "python": [sys.executable, "-c", FROM_PYTHON, case.name, out, *case.arguments],
    }[interface]


def lines(
    case: Case, interface: str, folder: Path, submit: list[str], environment: dict[str, str]
) -> Iterator[str]:
    store = f"{folder}/{case.name}-{interface}"
    for state in ("cold", "cached"):
        out = f"{store}-out" + state * (not case.is_study)
        command = command_of(case, interface, out, store, submit)
        usage = timed(command, environment | {"CLIPSKEW_STORE": store}, quiet=True)
        summary = Path(f"{folder}/audit" if case.name == "audit" else out, "summary.json")
        maths = json.loads(summary.read_text())["compute_seconds"] if summary.exists() else None
        outside = "" if maths is None or state == "cached" else f" {1 - maths / usage.seconds:.0%}"
        peak = max(usage.driver_bytes, usage.worker_bytes) / 1e9
        yield f"{state} {usage.seconds:5.1f} s {peak:4.1f} GB{outside:>5}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--only", nargs="+", help="studies and commands; predict needs audit")
    options = parser.parse_args()
    print(f"--help: {timed([CLIPSKEW, '--help'], quiet=True).seconds:.2f} s")
    refusal = timed([CLIPSKEW, "run", "table2", "data=.", "lr=-1"], quiet=True, status=2)
    print(f"A bad config: {refusal.seconds:.2f} s. Shares are of the time outside the maths.")
    for count in options.images:
        with tempfile.TemporaryDirectory() as scratch:
            chosen = [
                c for c in cases(Path(scratch), count) if c.name in (options.only or [c.name])
            ]
            baseline = stock_script(Path(scratch), count)
            for interface in options.interfaces:
                with ExitStack() as cleanup:
                    submit, environment = list[str](), dict(os.environ)
                    if interface == "job":
                        head = cleanup.enter_context(throwaway(Path(scratch, "stack"), ["head"]))
                        submit, environment = head.submit, head.environment
                    for case in (own for own in chosen if own.is_study or interface == "command"):
                        both = " | ".join(
                            lines(case, interface, Path(scratch), submit, environment)
                        )
                        name = f"{case.name:18} {interface:7} {count:6}"
                        print(f"{name} | {both} | stock {baseline(case):6.0f} s", flush=True)


if __name__ == "__main__":
    main()
