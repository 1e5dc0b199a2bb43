import os
import signal
import subprocess
import sys
import textwrap
from functools import partialmethod

import pytest
from click.testing import CliRunner, Result

from downslope.rules import RULES


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and the tests that interrupt would then never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def runner_as_in_click_8_2():
    """Before that version a result has the two streams either apart or mixed, and the tests look at both."""
    with pytest.MonkeyPatch.context() as patch:
        if hasattr(CliRunner(), "mix_stderr"):
            patch.setattr(CliRunner, "__init__", partialmethod(CliRunner.__init__, mix_stderr=False))
            patch.setattr(Result, "output", property(lambda result: result.stdout + result.stderr))
        yield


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
