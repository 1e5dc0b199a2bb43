"""Times `train` and `predict` beside JAX, torch and scikit-learn: `python -m benchmarks.training [PART]...`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from joblib import cpu_count

import downslope as ds
from benchmarks import peers
from benchmarks.peak import peak_flops
from benchmarks.timing import print_table, race

SHAPES = [
    ([2, 5, 2, 2], 64),
    ([16, 32, 32, 2], 64),
    ([32, 64, 64, 2], 32),
    ([32, 64, 64, 2], 128),
    ([54, 128, 128, 7], 32),
    ([54, 128, 128, 7], 128),
    ([54, 128, 128, 7], 512),
    ([100, 256, 256, 10], 256),
    ([784, 256, 128, 10], 128),
    ([200, 512, 512, 20], 32),
    ([64, 1024, 1024, 10], 512),
]
PEERS = {"JAX": peers.jax_epoch, "torch": peers.torch_epoch, "scikit-learn": peers.sklearn_epoch}


def flops_per_row(sizes):
    """Forward, weight gradient, and backward for all but the first layer. Products with zeros count too."""
    return 6 * sum(i * o for i, o in pairwise(sizes)) - 2 * sizes[0] * sizes[1]


def data(sizes, batch, dtype="float32", most_steps=400):
    steps = int(np.clip(3e9 // (flops_per_row(sizes) * max(batch, 16)), 8, most_steps))
    random = np.random.default_rng(0)
    return random.normal(size=(steps * batch, sizes[0])).astype(dtype), random.integers(0, sizes[-1], steps * batch)


def our_epoch(sizes, X, y, batch, activation="relu", **options):
    net = ds.Network(sizes, activation=activation, dtype=X.dtype)
    return lambda: ds.train(net, X, y, ds.Adam(1e-3), epochs=1, batch_size=batch, **options)


def label(sizes):
    return "-".join(map(str, sizes))


def step_table(cases, rivals):
    def row(sizes, batch, dtype):
        X, y = data(sizes, batch, dtype)
        makers = {"ours": our_epoch} | {name: PEERS[name] for name in rivals}
        seconds = race({name: make(sizes, X, y, batch) for name, make in makers.items()}, rounds=3)
        ours, *others = (s / (len(X) // batch) for s in seconds.values())
        share = flops_per_row(sizes) * batch / ours / (cpu_count() * peak_flops(dtype))
        return label(sizes), batch, dtype, ours * 1e6, *(f"{s / ours:.1f}×" for s in others), f"{share:.0%}"

    print_table(["Layers", "Batch", "Precision", "Step, µs", *rivals, "Share of peak"], (row(*case) for case in cases))


def steps():
    step_table(((sizes, batch, "float32") for sizes, batch in SHAPES), PEERS)


def odd_cases():
    """Some awkward shapes, and some that nothing was tuned to."""
    random = np.random.default_rng()
    cases = [([98, 69, 11], 356, "float32"), ([700, 64, 10], 64, "float32"), ([54, 128, 128, 7], 128, "float64")]
    for narrowest, widest in [(10, 32), *[(42, 128)] * 4, *[(256, 600)] * 4]:
        hidden = random.integers(narrowest, widest + 1, random.integers(1, 4)).tolist()
        sizes = [int(random.integers(3, 100)), *hidden, int(random.integers(2, 20))]
        cases.append((sizes, int(random.integers(32, 513)), "float32"))
    return cases


def odd():
    step_table(odd_cases(), ["JAX"])


def single_rows():
    """A batch of 1. In a short epoch, what each call costs in Python counts for much."""

    def row(sizes, most_steps):
        X, y = data(sizes, 1, most_steps=most_steps)
        ours, jax = race({"ours": our_epoch(sizes, X, y, 1), "jax": peers.jax_epoch(sizes, X, y, 1)}, rounds=3).values()
        return label(sizes), f"{len(X):,}", ours / len(X) * 1e6, f"{jax / ours:.1f}×"

    shapes = ([20, 100, 3], [32, 64, 64, 2], [54, 128, 128, 7])
    print_table(["Layers", "Rows", "Step, µs", "JAX"], (row(sizes, rows) for sizes in shapes for rows in (400, 10_000)))


def threads():
    def row(sizes, batch):
        X, y = data(sizes, batch)
        counts = {"default": None, "one": 1, "all": cpu_count()}
        seconds = race({name: our_epoch(sizes, X, y, batch, threads=n) for name, n in counts.items()}, 3, span=0.1)
        default, one, every = (s / (len(X) // batch) * 1e6 for s in seconds.values())
        return label(sizes), batch, one, every, f"{default / min(one, every):.2f}× the time"

    cases = [SHAPES[1], SHAPES[2], ([51, 16, 25, 14], 218), ([54, 128, 128, 7], 8), SHAPES[5]]
    header = ["Layers", "Batch", "One thread, µs", "A thread for each core, µs", "The default, against the better"]
    print_table(header, (row(*case) for case in cases))


def options():
    variants = {name: {"activation": name} for name in ("relu", "tanh", "logistic", "silu")}
    variants["dropout"] = {"dropout": 0.1}

    def row(sizes, batch):
        X, y = data(sizes, batch)
        plain, *others = race({name: our_epoch(sizes, X, y, batch, **v) for name, v in variants.items()}).values()
        return label(sizes), batch, *(f"{seconds / plain - 1:+.0%}" for seconds in others)

    print_table(["Layers", "Batch", *list(variants)[1:]], (row(*SHAPES[i]) for i in (1, 3, 5, 7)))


def runs(count=16, epochs=10):
    """Ours are whole runs, set-up included, one on each core."""

    def row(sizes, batch):
        X, y = data(sizes, batch)
        jax_epoch = peers.jax_epoch(sizes, X, y, batch, runs=count)

        def train(seed):
            ds.train(ds.Network(sizes, seed=seed), X, y, ds.Adam(1e-3), epochs, batch, seed=seed, threads=1)

        with ThreadPoolExecutor(cpu_count()) as pool:
            contenders = {"ours": lambda: list(pool.map(train, range(count))), "jax": jax_epoch}
            ours, jax = race(contenders, rounds=3).values()
        step = ours / epochs / count / (len(X) // batch)
        return label(sizes), batch, step * 1e6, f"{epochs * jax / ours:.1f}×"

    print_table(["Layers", "Batch", "Step of one run, µs", "JAX with vmap"], (row(*SHAPES[i]) for i in (0, 1, 3, 5)))


def predict():
    def row(sizes, rows):
        X, y = data(sizes, 32)
        net, peer = ds.Network(sizes), peers.sklearn_mlp(sizes, X, y, 32)
        X = np.resize(X, (rows, sizes[0]))
        ours, theirs = race({"ours": lambda: net.predict(X), "sk": lambda: peer.predict_proba(X)}, rounds=3).values()
        return label(sizes), f"{rows:,}", ours * 1e6, f"{theirs / ours:.1f}×"

    cases = [(SHAPES[i][0], rows) for i in (1, 5, 7) for rows in (1, 1_000, 100_000)]
    print_table(["Layers", "Rows", "predict, µs", "scikit-learn"], (row(*case) for case in cases))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steps, odd, single_rows, threads, options, runs, predict)}
    print(f"Peak: {peak_flops('float32') / 1e9:.0f} GFLOP/s in float32 on each of {cpu_count()} cores.\n")
    for name in sys.argv[1:] or parts:
        parts[name]()
