"""python -m benchmarks: only ratios within one run carry over to another machine."""

import argparse
import tempfile
from itertools import chain
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from benchmarks import calls, commands
from benchmarks.turns import time_case

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--weights", default="", metavar="FILE", help="time this detector too")
parser.add_argument("--device", default="auto")
parser.add_argument("--seconds", type=float, default=3.0, help="for each row (default: 3)")
parser.add_argument("--frames", type=int, default=100, help="in the commands' recording (default: 100)")
parser.add_argument("--only", default="", metavar="TEXT", help="time only the rows whose name holds this")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    cases = chain(
        calls.cases(arguments.weights, arguments.device),
        commands.cases(Path(scratch), arguments.frames, arguments.weights, arguments.device),
    )
    chosen = (case for case in cases if arguments.only in case.name)
    rows = [time_case(case, arguments.seconds) for case in tqdm(chosen, unit="case", leave=False)]
print(tabulate(rows, "keys", floatfmt=".2f"))
