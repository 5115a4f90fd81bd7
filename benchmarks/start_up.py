"""Start-up, as a multiple of the time that Python takes to import Numba and Polars; and a loaded model's memory.

python benchmarks/start_up.py [--parts help predict memory demo] [--rounds 7]

Commands take turns with that import, so that a change in the machine's speed hits both.
"""

import argparse
import tempfile
import tracemalloc
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from inputs import mixed
from processes import Cost, python, widedeep

import widedeep as wd
from widedeep import store
from widedeep.cli.display import table
from widedeep.features import tables

PARTS = ["help", "predict", "memory", "demo"]
TARGETS = {"help": 1, "predict": 3, "demo": 60}
yardstick = partial(python, "-c", "import numba, polars")


def compare(command: Callable[[], Cost], rounds: int, imports: int = 1) -> list:
    """The median seconds of the command and of the imports on both sides of it, and their ratio."""
    theirs, ours = [yardstick().seconds for _ in range(imports)], []
    for _ in range(rounds):
        ours.append(command().seconds)
        theirs += [yardstick().seconds for _ in range(imports)]
    return [f"{median(ours):.3f}", f"{median(theirs):.3f}", f"{median(ours) / median(theirs):.2f}x"]


def first_demo() -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        return widedeep("demo", "-o", Path(folder, "demo"), env={"NUMBA_CACHE_DIR": str(Path(folder, "empty"))})


def memory(path: Path) -> list[list]:
    """The store allocates all that is read from the file, so what it still holds shows whether training state is."""
    wd.load(path)  # imports and kernels
    tracemalloc.start(2)  # the allocator, and its caller
    model = wd.load(path)
    held = Counter[str]()
    for each in tracemalloc.take_snapshot().statistics("traceback"):
        files = [frame.filename for frame in each.traceback]
        held[store.__file__ if store.__file__ in files else files[-1]] += each.size
    tracemalloc.stop()
    sizes = {
        "file": path.stat().st_size,
        "its weights": sum(array.nbytes for array in model.weights),
        "its training state": sum(array.nbytes for name, array in model.archive.items() if "training/" in name),
        "held as read": held.pop(store.__file__),
        "held as hash tables": held.pop(tables.__file__),
        "held otherwise: packed layers, products": sum(held.values()),
    }
    return [[name, f"{size / 1e6:.1f}"] for name, size in sizes.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, results = Path(temporary), {}
        model, rows = folder / "model.wd", folder / "rows.csv"
        if {"predict", "memory"} & set(arguments.parts):
            frame = mixed(50_000)
            wd.train(frame, label="label", epochs=1, verbose=False).save(model)
            frame.head(100).write_csv(rows)
        for part, words in {"help": ["--help"], "predict": ["predict", model, rows]}.items():
            if part in arguments.parts:
                widedeep(*words)  # a warm-up
                results[part] = compare(partial(widedeep, *words), arguments.rounds)
        if "demo" in arguments.parts:
            results["demo"] = compare(first_demo, arguments.rounds, imports=4)
        lines = [[part, *figures, f"{TARGETS[part]}x"] for part, figures in results.items()]
        print(f"Seconds, {'with' if find_spec('scipy') else 'without'} SciPy installed")
        print(*table([["command", "widedeep", "the import", "ratio", "target"], *lines]), sep="\n")
        if "memory" in arguments.parts:
            print("\nMegabytes of a loaded model", *table(memory(model)), sep="\n")


if __name__ == "__main__":
    main()
