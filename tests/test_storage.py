import os
import sys
from contextlib import suppress

import numpy as np
import pytest

from downslope.storage import read_archive, replacing, write_archive

CONTENT = {"name": "价格", "layers": [{"w": np.eye(2, dtype=np.float32)}], "best": float("inf"), "none": None}


@pytest.fixture
def saved(tmp_path):
    write_archive(tmp_path / "saved", "model", 2, CONTENT)
    return tmp_path / "saved"


def test_an_archive_comes_back_whole(saved):
    np.testing.assert_equal(read_archive(saved, "model", 2), CONTENT)


def test_a_failed_write_keeps_the_earlier_file_and_leaves_nothing_behind(saved):
    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt), replacing(saved) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(ValueError, match="no arrays of Python objects"):
        write_archive(saved, "model", 2, {"code": np.array([print])})
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def test_a_replaced_file_keeps_its_permissions(saved):
    saved.chmod(0o600)
    before = saved.stat().st_mode
    write_archive(saved, "model", 2, {})
    assert saved.stat().st_mode == before


def test_a_newer_or_foreign_file_is_refused(saved):
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        read_archive(saved, "model", 1)
    with pytest.raises(ValueError, match="a Downslope model file, not"):
        read_archive(saved, "optimizer", 2)
    np.savez(other := saved.with_suffix(".npz"), x=np.ones(3))
    with pytest.raises(ValueError, match="not a Downslope model file"):
        read_archive(other, "model", 2)


def test_a_file_cut_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 37):
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged or cut short"):
            read_archive(saved, "model", 2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
@pytest.mark.parametrize("fails", [False, True])
def test_a_pipe_gets_the_whole_file_or_nothing(fails):
    reading, writing = os.pipe()
    with suppress(KeyboardInterrupt), replacing(f"/dev/fd/{writing}") as draft:
        draft.write_text("whole")
        if fails:
            raise KeyboardInterrupt
    os.close(writing)
    with os.fdopen(reading) as pipe:
        assert pipe.read() == ("" if fails else "whole")
