"""Tries mutmut's mutants of the core against the quick tests, and prints the survivors and the score."""

import argparse
import json
import multiprocessing
import os
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from mutmut.configuration import config

from tests.mutation.mutants import Source, mutants_of
from tests.mutation.ordering import Ordering
from tests.mutation.trials import collect, first_failure, in_a_fork, trace

DEAD = ("killed", "timeout")
REQUIRED = 90
# Every survivor in these has to be explained in docs/mutation.md.
KEY_FILES = ("requirements.py", "combination.py", "matching.py", "blocks.py", "ranking.py", "placer.py", "guards.py")

parser = argparse.ArgumentParser(prog="scripts/mutate", description=__doc__)
parser.add_argument("modules", nargs="*", help="only files whose path holds one of these")
parser.add_argument("--tests", nargs="+", help="in place of those that pyproject.toml names")
parser.add_argument("--survivors", action="store_true", help="take the word of earlier runs for what they killed")
parser.add_argument("--patience", type=float, help="seconds of tests after which a mutant counts as a survivor")
parser.add_argument("--sample", type=int, help="tries only so many of the mutants outside the key files")
parser.add_argument("--seed", type=int, default=0, help="chooses the sample")
parser.add_argument("--memory", type=Path, default=Path("mutants"), help="keeps mutants, and what killed each")
options = parser.parse_args()


def earlier_verdicts(path):
    saved = options.memory / f"{path.replace('/', '.')}.json"
    return saved, json.loads(saved.read_text()) if saved.exists() else {}


def within_patience(candidates):
    spent = 0.0
    for check in candidates:
        if options.patience is not None and spent > options.patience:
            return
        spent += check.seconds
        yield check


def try_together(batch, ordering, earlier):
    """Verdicts for mutants of one function. None if they spoiled a test for each other."""
    source, verdicts, killers = sources[batch[0].path], {}, []
    for mutant in batch:
        verdict, killer = earlier.get(mutant.key, ("", None))
        candidates = ordering.tests_for(source, mutant, checks.get(killer), killers)
        verdicts[mutant.key] = "survived" if options.survivors and verdict == "survived" else "not reached", None
        if candidates:
            with source.mutated(mutant):
                verdicts[mutant.key] = first_failure(within_patience(candidates))
        if check := checks.get(verdicts[mutant.key][1]):
            killers = [check, *(other for other in killers if other is not check)]
    return verdicts if len(batch) == 1 or first_failure(killers)[0] == "survived" else None


def try_file(path):
    saved, earlier = earlier_verdicts(path)
    verdicts = {key: one for key, one in earlier.items() if options.survivors and one[0] in DEAD}
    ordering = Ordering(checks.values(), path)
    for _, same in groupby((one for one in mutants[path] if one.key not in verdicts), key=attrgetter("function")):
        batches = [list(same)]
        for batch in batches:
            if found := in_a_fork(partial(try_together, batch, ordering, earlier)):
                verdicts |= found
            else:
                batches += [[mutant] for mutant in batch]
    saved.write_text(json.dumps(earlier | verdicts))
    print(f"tried {path}", file=sys.stderr, flush=True)
    return [verdicts[mutant.key][0] for mutant in mutants[path]]


def in_parallel(work, items):
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("fork")) as pool:
        return dict(zip(map(str, items), pool.map(work, items), strict=True))


def score_line(name, verdicts):
    counts = Counter(verdicts)
    score = 100 * sum(counts[one] for one in DEAD) / len(verdicts)
    numbers = (len(verdicts), *(counts[one] for one in (*DEAD, "survived", "not reached")))
    print(f"{name:45}{''.join(f'{number:12}' for number in numbers)}{score:8.1f}%")
    return score


files = sorted(path for folder in config().source_paths for path in folder.rglob("*.py"))
files = [path for path in files if not options.modules or any(part in str(path) for part in options.modules)]
options.memory.mkdir(exist_ok=True)
mutants = {path: some for path, some in in_parallel(partial(mutants_of, cache=options.memory), files).items() if some}
if not mutants:
    parser.error("no file with mutants has such a path")
if options.sample:
    others = [mutant for path, some in mutants.items() if not path.endswith(KEY_FILES) for mutant in some]
    left_out = set(others) - set(random.Random(options.seed).sample(others, options.sample))
    mutants = {path: kept for path, some in mutants.items() if (kept := [one for one in some if one not in left_out])}
    print(f"Trying {options.sample} of the {len(others)} mutants outside the key files.")
checks = {check.name: check for check in collect(options.tests or config().pytest_add_cli_args_test_selection)}
sources = {path: Source(path) for path in mutants}
trace(list(checks.values()), sources)
results = in_parallel(try_file, sorted(mutants, key=lambda path: -len(mutants[path])))

for path in mutants:
    text = sources[path].text
    for mutant, verdict in zip(mutants[path], results[path], strict=True):
        if verdict not in DEAD:
            print(f"{path}:{mutant.lines(text)[0]}: {verdict}: {mutant.change(text)}")
print(f"\n{'':45}{''.join(f'{title:>12}' for title in ('mutants', *DEAD, 'survived', 'not reached'))}")
for path in mutants:
    score_line(path, results[path])
groups = {
    name: [verdict for path, some in results.items() if path.endswith(KEY_FILES) == is_key for verdict in some]
    for name, is_key in (("key files", True), ("other files", False))
}
scores = [score_line(name, verdicts) for name, verdicts in groups.items() if verdicts]
if not options.sample:
    scores = [score_line("all", [*groups["key files"], *groups["other files"]])]
sys.exit(min(scores) < REQUIRED)
