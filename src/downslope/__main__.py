from downslope.cli import run

run()
