"""Run families of cases, check that the numbers agree, and print the ratios, worst first."""

import argparse
import importlib
import os
import sys
import time
import warnings
from contextlib import redirect_stdout
from statistics import geometric_mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="those whose names hold any of these")
    parser.add_argument("--only", default="", help="the cases whose labels hold this")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--limit", type=float, default=60, help="seconds that a peer is given")
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    options = parser.parse_args()
    for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":  # read when the libraries load
        os.environ[name] = str(options.threads)
    os.environ["TQDM_DISABLE"] = "1"
    warnings.simplefilter("ignore")
    clock = time.process_time if options.cpu else time.perf_counter

    from benchmarks.speed import timing
    from benchmarks.speed.tables import DATA

    if not (DATA / "california.parquet").exists():
        parser.error("Set WHATMATTERS_DATA to the folder of tables listed in docs/speed.md.")
    families = {}
    for name in "permutation", "effects", "shapley", "stages", "studies", "others":
        try:
            families |= importlib.import_module(f"benchmarks.speed.{name}").FAMILIES
        except ModuleNotFoundError as error:
            print(f"Leaving out the families in {name}.py: {error}.", file=sys.stderr)
    for family, (build, settings) in families.items():
        if options.families and not any(word in family for word in options.families):
            continue
        rows = []
        for setting in (s for s in settings if options.only in str(s)):
            case = build(setting, options.threads)
            with redirect_stdout(sys.stderr):  # some peers chatter
                ours, peer, theirs, finished = timing.race(case, options.limit, clock)
            over = "" if finished else "over "
            times = f"{ours:.4f} | {peer} | {over}{theirs:.3f} | {over}{theirs / ours:.1f}x"
            line = f"| {case.label} | {times} |"
            print(line, file=sys.stderr)
            rows.append((theirs / ours, line))
        if rows:
            mean = geometric_mean(ratio for ratio, _ in rows)
            print(
                f"\n## {family}: {mean:.1f}x in the geometric mean, {min(rows)[0]:.1f}x at worst\n"
            )
            print("| Case | Ours (s) | Fastest peer | Peer (s) | Ratio |\n|---|---|---|---|---|")
            print(*(line for _, line in sorted(rows)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
