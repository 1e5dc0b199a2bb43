"""The comparison on the example experiments: its search beside Optuna's, its errors, its overhead, and what it wins.

python -m benchmarks.experiments search [--seeds 3]
python -m benchmarks.experiments twins [--seeds 10]
python -m benchmarks.experiments overhead
python -m benchmarks.experiments sooner [--journal FILE]
"""

import argparse
import math
import random
import runpy
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from statistics import fmean, geometric_mean, median

import numpy as np
import torch

import downslope as ds
import downslope.torch
from benchmarks.timing import print_table, race
from downslope.comparison.contenders import field
from downslope.comparison.judging.standings import Standings
from downslope.comparison.tournament import Tournament
from downslope.comparison.workers.pools import one_by_one
from downslope.comparison.workload import Effort, Job
from downslope.rules.scheduling import scheduled
from downslope.workloads.experiment.workload import ExperimentWorkload

STEPS = {
    "physics": 1000,
    "surrogate": 2000,
    "autoencoder": 1000,
    "convolutional": 500,
    "transformer": 500,
    "factorisation": 1000,
}
QUIETLY = {"n_jobs": 1, "progress": False}
CHECKS = 10  # how often in a run Optuna's pruner is asked


@cache
def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples/experiments" / f"{name}.py"))["experiment"]


class SOAPThroughout(ds.SOAP):
    """SOAP on the head and the embeddings too, as in its paper, and as when it is given bare parameters."""

    def for_shape(self, shape):
        return self if len(shape) > 1 else super().auxiliary()

    def auxiliary(self):
        return self


BRISK = SOAPThroughout(betas=(0.9, 0.95), precondition_frequency=3)  # as docs/choosing.md advises for a small model
MATRIX_RULES = {"muon": "muon", "soap": "soap", "brisk soap": BRISK}


class Plain:
    """A trial with none of the comparison's machinery."""

    def __init__(self, rule, steps, seed, report=lambda loss: None):
        self.rule, self.steps, self.report = scheduled(rule, steps), steps, report
        for seeded in (random.seed, np.random.seed, torch.manual_seed):
            seeded(seed)

    def optimizer(self, params):
        if isinstance(params, torch.nn.Module):
            return downslope.torch.Optimizer(params, self.rule)
        return ds.Optimizer(params, self.rule, threads=1)


def loss_of(name, trial):
    try:
        with np.errstate(all="ignore"):
            loss = example(name)(trial).item()
    except FloatingPointError:
        return math.inf
    return loss if math.isfinite(loss) else math.inf


def optunas_rate(name, rule, steps, seed, runs):
    """Search with TPE and the median pruner until `runs` times `steps` steps have been taken."""
    import optuna

    taken = 0

    def objective(trial):
        losses = []

        def report(loss):
            nonlocal taken
            taken += 1
            losses.append(loss.item())
            if len(losses) % (steps // CHECKS) == 0:
                trial.report(fmean(losses[-(steps // CHECKS) :]), len(losses))
                if trial.should_prune():
                    raise optuna.TrialPruned

        lr = trial.suggest_float("lr", 1e-5, 1, log=True)
        return loss_of(name, Plain(rule.replace(lr=lr), steps, 1000 * seed + trial.number, report))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=optuna.pruners.MedianPruner())
    while taken < runs * steps:
        study.optimize(objective, 1)
    return study.best_params["lr"]


def tournament(name, optimizers, steps, seed, search=None):
    workload = ExperimentWorkload(example(name), field(optimizers, search=search, has_l2=False), steps, seed, False, "")
    return Tournament(workload, Effort(5, 5, 5, 5, checks_repeatability=True), one_by_one(workload))


def search(name, steps, seeds):
    """Return for each search the loss at our rate over that at Optuna's, on three fresh seeds."""
    ratios = []
    for seed in seeds:
        rule = ds.rules.named(["adamw", "muon", "momentum"][seed % 3]).replace(weight_decay=0.0)
        ours = tournament(name, {"ours": rule}, steps, seed, ["lr"])
        ours.tune()
        rates = ours.workload.setting(Job("ours", ours.tuners["ours"].point, 0, steps)).lr
        rates = rates, optunas_rate(name, rule, steps, seed, runs=15)
        losses = [median(loss_of(name, Plain(rule.replace(lr=lr), steps, 10**6 + n)) for n in range(3)) for lr in rates]
        ratios.append(losses[0] / losses[1])
    return ratios


def twins(name, steps, seeds):
    """Return, for each pair among three twins whose searches start at different rates, whether it was separated."""
    separated = []
    for seed in seeds:
        kind, rng = [ds.AdamW, ds.Muon, ds.Momentum][seed % 3], np.random.default_rng(seed)
        starts = kind().typical_lr * 10 ** rng.uniform(-0.4, 0.4, 3)
        played = tournament(name, {lr: type("Twin", (kind,), {"typical_lr": lr})() for lr in starts}, steps, seed)
        whole = played.play()
        for pair in combinations(whole.reruns, 2):
            separated.append(len(Standings({n: whole.reruns[n] for n in pair}, whole.luck, whole.scale).tied) == 1)
    return separated


def overhead(name, steps):
    """Time one run as a comparison makes it, beside the same loop without it."""
    played = tournament(name, ["adamw"], steps, 0)
    job = Job("adamw", (0.5, 0.0), 0, steps)
    rule = played.workload.setting(job).rule
    runs = {"ours": partial(played.workload.run, job), "plain": lambda: loss_of(name, Plain(rule, steps, 0))}
    seconds = race(runs, rounds=6)
    return name, seconds["plain"], f"{seconds['ours'] / seconds['plain'] - 1:+.1%}"


def sooner(name, steps, journal):
    """Find the shortest run of our best rule, tuned for its length, that ends as low as torch's tuned AdamW."""

    def tuned(optimizer, length):
        study = ds.compare(example(name), steps=length, optimizers=[optimizer], repeats=3, journal=journal, **QUIETLY)
        return study.table.iloc[0], study.rules[study.choice]

    goal, torchs = tuned(partial(torch.optim.AdamW, fused=True), steps)
    # Our AdamW with torch's settings ends where torch's does.
    adamw = ds.AdamW(lr=torchs.lr, weight_decay=goal["weight_decay"])
    found = {"adamw": (steps, adamw)}
    lengths = [round(steps / 1.18**power) for power in range(15, 0, -1)]
    for label, optimizer in MATRIX_RULES.items():
        low, high = 0, len(lengths)
        while low < high:
            middle = (low + high) // 2
            row, rule = tuned(optimizer, lengths[middle])
            if row["loss"] <= goal["loss"]:
                found[label], high = (lengths[middle], rule), middle
            else:
                low = middle + 1
    return name, found, torchs


def timed(name, found, torchs):
    """Time the shortest runs, and see on new seeds whether the soonest still ends as low as AdamW."""

    def run(length, rule, optimizer=None, seed=0):
        trial = Plain(rule, length, seed)
        trial.optimizer = optimizer or trial.optimizer
        return loss_of(name, trial)

    runs = {label: partial(run, *shortest) for label, shortest in found.items()}
    runs["torch"] = partial(run, *found["adamw"], torchs)
    seconds = race(runs, rounds=2)
    sooner = {label: seconds["torch"] / seconds[label] for label in found}
    best = max(sooner, key=sooner.get)
    by_default = max(gain for label, gain in sooner.items() if label != "brisk soap")
    ours, theirs = (geometric_mean(runs[label](seed=10**6 + n) for n in range(5)) for label in (best, "torch"))
    lengths = [found[label][0] if label in found else "no gain" for label in ("adamw", *MATRIX_RULES)]
    return name, *lengths, by_default, sooner[best], ours / theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["search", "twins", "overhead", "sooner"])
    parser.add_argument("--models", nargs="*", default=list(STEPS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shorten", type=int, default=1, help="divide each model's steps by this")
    parser.add_argument("--journal", help="a file that keeps the runs, so that the timing can be repeated alone")
    options = parser.parse_args()
    torch.set_num_threads(1)
    models, seeds = {name: STEPS[name] // options.shorten for name in options.models}, range(options.seeds)

    if options.what == "search":
        ratios = {name: search(name, steps, seeds) for name, steps in models.items()}
        ratios["All"] = [ratio for own in ratios.values() for ratio in own]
        rows = ((name, median(own), min(own), max(own)) for name, own in ratios.items())
        print_table(["Model", "Our loss over Optuna's, median", "Least", "Most"], rows)
    elif options.what == "twins":
        found = ((name, twins(name, steps, seeds)) for name, steps in models.items())
        print_table(["Model", "Twins separated"], ((name, f"{sum(own)} of {len(own)}") for name, own in found))
    elif options.what == "overhead":
        print_table(["Model", "Seconds a run", "Overhead"], (overhead(*model) for model in models.items()))
    else:
        found = [sooner(name, steps, options.journal) for name, steps in models.items() if name != "factorisation"]
        rows = [timed(*each) for each in found]
        means = [geometric_mean(row[column] for row in rows) for column in (-3, -2, -1)]
        lengths = ["AdamW's steps", "Muon's", "SOAP's", "Brisk SOAP's"]
        gains = ["Times sooner, at the defaults", "With brisk SOAP", "Its loss over AdamW's on new seeds"]
        print_table(["Model", *lengths, *gains], [*rows, ["Geometric mean", *[""] * len(lengths), *means]])


if __name__ == "__main__":
    main()
