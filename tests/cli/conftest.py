from functools import partialmethod

import pytest
from click.testing import CliRunner, Result


@pytest.fixture(autouse=True, scope="session")
def runner_as_in_click_8_2():
    """Before that version a result has the two streams either apart or mixed, and the tests look at both."""
    with pytest.MonkeyPatch.context() as patch:
        if hasattr(CliRunner(), "mix_stderr"):
            patch.setattr(CliRunner, "__init__", partialmethod(CliRunner.__init__, mix_stderr=False))
            patch.setattr(Result, "output", property(lambda result: result.stdout + result.stderr))
        yield
