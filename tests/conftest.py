import os
import signal
import subprocess
import sys
import textwrap

import pytest

from downslope.rules import RULES


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and the tests that interrupt would then never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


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
