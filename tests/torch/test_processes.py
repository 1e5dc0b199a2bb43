"""Two real processes over gloo. Run as a script, this file is one of them."""

import datetime
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed, nn

import downslope as ds
import downslope.torch as ours
from downslope.torch.backends.cpu import CpuBatch

OPTIMIZERS = {
    "adamw": lambda model: ours.AdamW(model.parameters(), lr=0.05),
    "clipped and checked": lambda model: ours.AdamW(model, lr=0.05, clip_norm=0.1, error_if_nonfinite=True),
    "schedule-free": lambda model: ours.ScheduleFreeAdamW(model, lr=0.05),
    "averaged muon": lambda model: ours.Muon(model, lr=0.05, average=0.5, clip_norm=0.1),
    "state of other shapes": lambda model: ours.Adafactor(model, lr=0.05),
    "totals": lambda model: ours.Prodigy(model),
}


def network():
    """The second process gets none of the last layer."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1)).double()


def train(model, optimizer, steps, rows=slice(None), spoil=1.0):
    for step in steps:
        torch.manual_seed(step)
        x, y = torch.randn(16, 5).double(), torch.randn(16, 1).double()
        optimizer.zero_grad()
        (spoil * nn.functional.mse_loss(model(x[rows]), y[rows])).backward()
        optimizer.step()
        with optimizer.evaluating(), torch.no_grad():  # after which `fully_shard` still holds the gathered average
            predictions = model(x)
    return predictions


def resumed(model, optimizer, wrap, make, folder):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    checkpoint.save(dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id=folder)
    optimizer = make(model := wrap(network()))
    checkpoint.load(state := dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id=folder)
    set_state_dict(model, optimizer, model_state_dict=state[0], optim_state_dict=state[1])
    return model, optimizer


def work(rank, folder):
    from torch.distributed.fsdp import fully_shard

    meeting, patience = (folder / "meeting").as_uri(), datetime.timedelta(minutes=5)
    distributed.init_process_group("gloo", meeting, patience, world_size=2, rank=rank)
    mesh, rows = distributed.init_device_mesh("cpu", (2,)), slice(rank, None, 2)
    wraps = {"replicated": nn.parallel.DistributedDataParallel, "sharded": lambda model: fully_shard(model, mesh=mesh)}
    for (name, make), (way, wrap) in itertools.product(OPTIMIZERS.items(), wraps.items()):
        expected = train(whole := network(), make(whole), range(6))
        train(model := wrap(network()), optimizer := make(model), range(3), rows)
        if name == "adamw":
            assert isinstance(optimizer._plan._batches[0][0], CpuBatch)
        if way == "sharded":
            model.reshard()
            model, optimizer = resumed(model, optimizer, wrap, make, folder / name)
        if optimizer.error_if_nonfinite:
            with pytest.raises(ds.NonFiniteError, match="NaN"):
                train(model, optimizer, [0], rows, spoil=torch.nan)
        torch.testing.assert_close(train(model, optimizer, range(3, 6), rows), expected, rtol=1e-10, atol=1e-12)
    distributed.destroy_process_group()


@pytest.mark.skipif(not hasattr(torch.cpu.Stream, "record_event"), reason="this torch cannot shard on a CPU")
@pytest.mark.skipif(sys.platform == "win32", reason="names the loopback interface")
def test_replicated_and_sharded_processes_predict_as_one_does(tmp_path):
    loopback = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [subprocess.Popen([sys.executable, __file__, rank, tmp_path], env=loopback) for rank in "01"]
    assert [process.wait() for process in processes] == [0, 0]


if __name__ == "__main__":
    work(int(sys.argv[1]), Path(sys.argv[2]))
    # gloo's threads outlive the group, under torch's own optimizers too, and can abort the process if they free a
    # tensor while Python shuts down (pytorch#179291).
    os._exit(0)
