"""Runs every benchmark, each in a process of its own: `python -m benchmarks [FOLDER]`.

Those that need real tables run only if FOLDER is given. It holds the tables, and a tasks.json that lists each one's
`file`, `target`, `task` and columns to `drop`.
"""

import subprocess
import sys

commands = [[name] for name in ("optimizer", "training", "processes", "interfaces", "tables", "torch_step", "rules")]
commands += [["torch_tensors"], ["minimize"], ["accuracy", "scale"]]
commands += [["experiments", part] for part in ("search", "twins", "overhead", "sooner")]
for folder in sys.argv[1:2]:
    commands += [["accuracy", part, folder] for part in ("peers", "ablation", "predict", "intervals")]
    commands += [["verdicts", part, folder] for part in ("time", "errors", "widths")]

for name, *arguments in commands:
    print("##", name, *arguments, "\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
