import ast
import re
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
HEAVY = "{'numba', 'scipy', 'pandas', 'sklearn', 'matplotlib', 'torch', 'rich', 'joblib'}"
REQUIREMENTS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
REQUIRED = {re.match(r"[\w-]+", requirement)[0] for requirement in REQUIREMENTS}


def without(*modules):
    """The opening of a script in which these are not installed."""
    return f"""
        from importlib.machinery import PathFinder
        find = PathFinder.find_spec
        PathFinder.find_spec = lambda name, *rest: None if name in {modules} else find(name, *rest)
    """


def test_importing_and_asking_for_help_load_nothing_heavy(run_python):
    done = run_python(f"""
        import sys, downslope.cli
        downslope.cli.main(["--help"], standalone_mode=False)
        print("loaded:", *{HEAVY} & sys.modules.keys())
    """)
    assert "compare" in done.stdout
    assert done.stdout.endswith("loaded:\n")


def test_four_packages_suffice_for_arrays_networks_and_torch(run_python):
    brought_along = {"cloudpickle", "filelock", "jinja2"}  # by joblib and by torch
    unwanted = REQUIRED - {"numpy", "numba", "llvmlite", "joblib"} - brought_along
    modules = [module for module, names in packages_distributions().items() if names[0].replace("_", "-") in unwanted]
    assert {"scipy", "pandas", "sklearn", "click", "python_calamine"} <= set(modules)
    run_python(f"""
        {without(*modules)}
        import numpy as np, torch, downslope as ds, downslope.torch

        w, tensor = np.zeros(2), torch.zeros(2)
        tensor.grad = torch.ones(2)
        ds.Optimizer(w, ds.SGD(0.5)).step(np.ones(2))
        downslope.torch.SGD([tensor], 0.5).step()
        assert w.tolist() == tensor.tolist() == [-0.5, -0.5]

        assert ds.minimize(lambda x: x - 3, [0.0]).success
        assert ds.minimize(lambda x: ((x - 3) @ (x - 3), 2 * (x - 3)), [0.0], with_value=True).success

        X = np.random.default_rng(0).normal(size=(64, 3))
        loss = ds.train(ds.Network([3, 8, 1], "squared_error"), X, X[:, 0], ds.Adam(0.05), epochs=30).loss
        assert loss[-1] < loss[0] / 10
    """)


def test_the_plain_install_compares_without_torch_or_dask(run_python):
    done = run_python(f"""
        {without("torch", "dask", "distributed")}
        from downslope.cli import main
        main(["compare", "demo", "--optimizers", "adam", "--steps", "20", "--jobs", "1"], standalone_mode=False)
    """)
    assert "report.html" in done.stdout


def test_others_private_modules_are_named_only_in_files_called_private():
    is_private = re.compile(r"\._[a-z]|^numba\.core\.(?!event$)|^joblib\.(externals|parallel)\.|^pandas\.core\.").search
    imported = {}
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom) and path.name != "private.py":
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {prefix + alias.name: path.name for alias in node.names}
    assert "numba.extending.intrinsic" in imported
    assert {name: file for name, file in imported.items() if is_private(name)} == {}


def test_losing_private_names_costs_speed_or_a_clear_error(run_python, tmp_path):
    (tmp_path / "kernel.py").write_text("def answer(x: int) -> int:\n    return x + 1\n")
    done = run_python("""
        import downslope as ds, downslope.lookup, kernel
        downslope.lookup.find = lambda name: None
        from downslope.kernels.runtime.compiling import entry_point
        from downslope.workloads.experiment.demo import demo

        print(entry_point(kernel.answer)(1))
        try:
            ds.compare(demo, optimizers=["adam"], steps=20, n_jobs=2, progress=False)
        except ImportError as error:
            print(error)
    """)
    assert re.fullmatch(r"2\njoblib \S+ cannot start workers for Downslope. Run one job at a time.\n", done.stdout)
