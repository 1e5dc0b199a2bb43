"""An analyst with a spreadsheet export: learn prices from it, and price a new flat."""

from pathlib import Path

import numpy as np

import downslope as ds

# A file as a German spreadsheet saves it: a title, semicolons, decimal commas, and a gap now and then.
random, lines = np.random.default_rng(0), ["Flats sold", "", "Sold;District;Area;Price"]
for day in range(400):
    area, district = random.uniform(30, 120), random.choice(["Mitte", "Neukölln", "Spandau"])
    price = area * (8 if district == "Mitte" else 5) * random.normal(1, 0.05)
    cells = [f"{day % 28 + 1}.{day % 12 + 1}.2024", district if day % 25 else "?", f"{area:.1f}", f"{price:.1f}"]
    lines.append(";".join([*cells[:2], *(number.replace(".", ",") for number in cells[2:])]))
Path("flats.csv").write_text("\n".join(lines), encoding="utf-8")
Path("new.csv").write_text("area;district;sold\n80,0;mitte;01.02.2025\n", encoding="utf-8")

# The same as `downslope compare flats.csv --target Price`, and then `downslope predict`.
flats = ds.read_table("flats.csv")
study = ds.compare(flats.drop(columns="Price"), flats["Price"], optimizers=["sgd", "adam"])
study.save("results")
print(study.verdict)

(estimate,) = ds.load("results/model.npz").predict(ds.read_table("new.csv"))
print(f"80 m² in Mitte: about {estimate:.0f}")
