HEAVY = "{'numba', 'scipy', 'pandas', 'sklearn', 'matplotlib', 'torch', 'rich', 'joblib'}"


def test_importing_and_asking_for_help_load_nothing_heavy(run_python):
    done = run_python(f"""
        import sys, downslope.cli
        downslope.cli.main(["--help"], standalone_mode=False)
        print("loaded:", *{HEAVY} & sys.modules.keys())
    """)
    assert "compare" in done.stdout
    assert done.stdout.endswith("loaded:\n")
