"""Two real processes over gloo. Run as a script, this file is one of them."""

import datetime
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed, nn

import downslope.torch


def trained(optimizer_class, rows=slice(None), wrap=lambda model: model):
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 2)).double())
    optimizer = optimizer_class(model.parameters(), lr=0.05)
    for _ in range(10):
        x, y = torch.randn(16, 5).double(), torch.randn(16, 2).double()
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
        optimizer.step()
    return [parameter.detach() for parameter in model.parameters()]


def work(rank, folder):
    from torch.distributed.fsdp import fully_shard

    meeting, patience = (folder / "meeting").as_uri(), datetime.timedelta(minutes=5)
    distributed.init_process_group("gloo", meeting, patience, world_size=2, rank=rank)
    mesh, rows = distributed.init_device_mesh("cpu", (2,)), slice(rank, None, 2)
    replicated = trained(downslope.torch.AdamW, rows, nn.parallel.DistributedDataParallel)
    sharded = trained(downslope.torch.AdamW, rows, lambda model: fully_shard(model, mesh=mesh))
    torch.save([replicated, [shard.full_tensor() for shard in sharded]], folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform == "win32", reason="names the loopback interface")
def test_replicated_and_sharded_processes_end_with_the_weights_of_one(tmp_path):
    loopback = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [subprocess.Popen([sys.executable, __file__, rank, tmp_path], env=loopback) for rank in "01"]
    assert [process.wait() for process in processes] == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, [trained(torch.optim.AdamW)] * 2, rtol=1e-10, atol=1e-12)


if __name__ == "__main__":
    work(int(sys.argv[1]), Path(sys.argv[2]))
    # gloo's threads outlive the group, under torch's own optimizers too, and can abort the process if they free a
    # tensor while Python shuts down (pytorch#179291).
    os._exit(0)
