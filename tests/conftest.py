import os
import subprocess
import sys
import textwrap

import pytest

from downslope.rules import RULES


@pytest.fixture(params=RULES)
def rule_class(request):
    """Each exported rule in turn."""
    return RULES[request.param]


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a fresh process, with extra environment variables, and returns the finished process."""

    def run(script, **environment):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(command, env=os.environ | environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return run
