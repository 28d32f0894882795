"""Distributed programs run as their rank 0, alone."""

import textwrap

import pytest

IMPORTS = """\
import copy
import os
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DistributedSampler
"""
GROUP_OF_TWO = """\
dist.init_process_group("nccl", "tcp://localhost:1", rank=0, world_size=2)
x = torch.tensor([1.0, 2.0], device="cuda")
out = torch.zeros(2, device="cuda")
"""


@pytest.fixture
def run(bench):
    bench.configure(device="simulated")

    def traced(code):
        report = bench.trace(IMPORTS + textwrap.dedent(code))
        assert bench.expect(report.findings) or report.trace.status == "complete", report.reason
        return report.trace

    return traced


def test_a_program_for_torchrun_trains_as_rank_0(run):
    trace = run("""
        rank = int(os.environ["LOCAL_RANK"])
        dist.init_process_group("nccl")
        torch.cuda.set_device(rank)
        net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
        model = DDP(nn.SyncBatchNorm.convert_sync_batchnorm(net).to(rank), device_ids=[rank])
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        data = TensorDataset(torch.randn(8, 3), torch.randn(8, 1))
        sampler = DistributedSampler(data)
        for epoch in range(2):
            sampler.set_epoch(epoch)
            model.train()
            for x, y in DataLoader(data, 4, sampler=sampler):
                optimizer.zero_grad()
                with model.no_sync():
                    loss = F.mse_loss(model(x), y.cuda())
                    loss.backward()
                optimizer.step()
        dist.all_reduce(loss.detach(), op=dist.ReduceOp.AVG)
        assert loss.is_cuda and net[1].num_batches_tracked == 4
        assert "module.0.weight" in copy.deepcopy(model).state_dict()
        dist.barrier(device_ids=[rank])
        dist.destroy_process_group()
    """)
    assert any("rank 0" in assumption for assumption in trace.assumptions)


def test_a_program_that_can_do_without_a_launcher_sees_none(run):
    trace = run("assert 'RANK' not in os.environ and os.environ.get('WORLD_SIZE') is None")
    assert not trace.assumptions


def test_spawn_runs_the_first_rank_with_its_share_of_the_data(run):
    run("""
        ranks = []

        def work(rank, size):
            dist.init_process_group("nccl", rank=rank, world_size=size)
            ranks.append((dist.get_rank(), dist.get_world_size(), len(DistributedSampler(range(8)))))

        if __name__ == "__main__":
            mp.spawn(work, args=(4,), nprocs=4, join=False).join()
            assert ranks == [(0, 4, 2)]
    """)


def test_a_fault_in_a_spawned_rank_is_found(run):
    run("""
        def work(rank):
            dist.init_process_group("nccl", rank=rank, world_size=2)
            model = DDP(nn.Linear(3, 1).to(rank), device_ids=[rank])
            F.mse_loss(model(torch.ones(2, 3)), torch.ones(2, 1))  # <- device-mismatch

        mp.spawn(work, nprocs=2)
    """)


COLLECTIVES = {
    "all_reduce": "dist.all_reduce(x, async_op=True).wait(); out = x",
    "reduce": "dist.reduce(x, 0, group=dist.new_group([0, 1])); out = x",
    "broadcast": "dist.broadcast(x, src=0); dist.barrier(async_op=True).wait(); out = x",
    "all_gather": "dist.all_gather([x * 0, out], x, async_op=True).wait()",
    "all_gather_into_tensor": "out = x.new_zeros(2, 2); dist.all_gather_into_tensor(out, x); out = out[1]",
    "gather": "dist.gather(x, [x * 0, out], dst=0)",
    "scatter": "dist.scatter(out, [x, x * 0], src=0)",
    "reduce_scatter": "dist.reduce_scatter(out, [x, x * 0])",
    "reduce_scatter_tensor": "dist.reduce_scatter_tensor(out, x.repeat(2))",
    "all_to_all_single": "dist.all_to_all_single(out, x)",
    "all_gather_object": "got = [None] * 2; dist.all_gather_object(got, x); out = got[1]",
    "gather_object": "got = [None] * 2; dist.gather_object(x, got); out = got[1]",
    "scatter_object_list": "got = [None]; dist.scatter_object_list(got, [x, None]); out = got[0]",
    "broadcast_object_list": "got = [x]; dist.broadcast_object_list(got); out = got[0]",
}


@pytest.mark.parametrize("name", COLLECTIVES)
def test_a_collective_gives_this_ranks_values(run, name):
    run(f"{GROUP_OF_TWO}{COLLECTIVES[name]}\nassert out.is_cuda and out.tolist() == [1, 2]\n")


def test_ddp_needs_a_process_group(bench):
    report = bench.trace(IMPORTS + "DDP(nn.Linear(1, 1))")
    assert report.trace.status == "partial" and "init_process_group" in report.reason
