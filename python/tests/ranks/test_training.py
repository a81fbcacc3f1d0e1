"""PyTorch's parallel training on four ranks, against Gloo or against one process with the whole batch."""

import copy
import os
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook, quantization_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import towline

STEPS = 4


def network(device: torch.device) -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.Tanh()) for _ in range(4))).to(device)


def batches(device: torch.device) -> Tensor:
    return torch.randn(STEPS, 16, 32, generator=torch.Generator().manual_seed(1)).to(device)


def train(model: nn.Module, inputs: Tensor) -> list[Tensor]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0, foreach=False)
    for batch in inputs:
        optimizer.zero_grad()
        model(batch).float().square().mean().backward()
        optimizer.step()
    return [each.full_tensor() if isinstance(each, DTensor) else each.detach() for each in model.parameters()]


@pytest.mark.parametrize("options", [{}, {"find_unused_parameters": True}, {"gradient_as_bucket_view": True}])
def test_ddp_matches_one_process(rank: int, size: int, device: torch.device, options: dict[str, Any]) -> None:
    model = network(device)
    if rank != 0:
        nn.init.zeros_(next(model.parameters()))  # DDP must replace this with rank 0's.
    actual = train(DistributedDataParallel(model, bucket_cap_mb=0.005, **options), batches(device)[:, rank::size])
    torch.testing.assert_close(actual, train(network(device), batches(device)))


@pytest.mark.parametrize("hook", ["allreduce_hook", "fp16_compress_hook", "powerSGD_hook"])
def test_ddp_hooks_match_gloo(rank: int, size: int, device: torch.device, hook: str) -> None:
    if "powerSGD" in hook and device.type == "cpu" and torch.cuda.is_available():
        pytest.skip("where there is a GPU, torch's PowerSGD takes CUDA tensors alone")
    results = []
    for group in (dist.new_group(), dist.new_group(backend="gloo")):
        model = DistributedDataParallel(network(device), process_group=group)
        if "powerSGD" in hook:
            state = powerSGD_hook.PowerSGDState(group, matrix_approximation_rank=2, start_powerSGD_iter=2)
            model.register_comm_hook(state, getattr(powerSGD_hook, hook))
        else:
            model.register_comm_hook(group, getattr(default_hooks, hook))
        results.append(train(model, batches(device)[:, rank::size]))
    torch.testing.assert_close(results[0], results[1], rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("hook", [default_hooks.bf16_compress_hook, quantization_hooks.quantization_pertensor_hook])
def test_lossy_ddp_hooks_stay_near_one_process(rank: int, size: int, gpu: torch.device, hook: Any) -> None:
    model = DistributedDataParallel(network(gpu))
    model.register_comm_hook(None, hook)
    actual = train(model, batches(gpu)[:, rank::size])
    torch.testing.assert_close(actual, train(network(gpu), batches(gpu)), rtol=0, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.real_kernels
def test_synchronised_batch_norm_matches_one_process(rank: int, size: int, gpu: torch.device) -> None:
    model = DistributedDataParallel(network(gpu).insert(2, nn.SyncBatchNorm(32, device=gpu)))
    expected = train(network(gpu).insert(2, nn.BatchNorm1d(32, device=gpu)), batches(gpu))
    torch.testing.assert_close(train(model, batches(gpu)[:, rank::size]), expected, rtol=1e-3, atol=1e-4)


def test_ddp_with_sparse_gradients(rank: int, size: int, device: torch.device) -> None:
    torch.manual_seed(0)
    model = nn.Embedding(50, 4, sparse=True).to(device)
    words = torch.randint(50, (STEPS, 16)).to(device)
    expected = train(copy.deepcopy(model), words)
    torch.testing.assert_close(train(DistributedDataParallel(model), words[:, rank::size]), expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will create")
def test_forked_loader_workers_leave_traffic_alone(size: int, device: torch.device) -> None:
    dataset = torch.utils.data.TensorDataset(torch.arange(64.0))
    data = torch.ones(1 << 22, device=device)
    work = dist.all_reduce(data, async_op=True)
    total = torch.zeros(())
    for (batch,) in torch.utils.data.DataLoader(dataset, 8, num_workers=2, multiprocessing_context="fork"):
        dist.all_reduce(batch)
        total += batch.sum()
    work.wait()
    assert total == size * sum(range(64))
    assert data.min() == data.max() == size


@pytest.mark.parametrize("form", ["sharded", "hybrid", "bfloat16", "custom factor", "prefetched"])
def test_fsdp_matches_one_process(rank: int, size: int, device: torch.device, form: str) -> None:
    if form == "hybrid":
        mesh = init_device_mesh(device.type, (2, size // 2), mesh_dim_names=("replicate", "shard"))
    else:
        mesh = init_device_mesh(device.type, (size,))
    policy = MixedPrecisionPolicy(torch.bfloat16 if form == "bfloat16" else None)
    model = network(device)
    for module in (*model, model):
        sharded: Any = fully_shard(module, mesh=mesh, mp_policy=policy)
        if form == "custom factor":
            sharded.set_gradient_divide_factor(2 * size)
    if form == "prefetched":
        sharded._set_unshard_async_op(True)
        for layer, following in pairwise(model):
            layer.set_modules_to_forward_prefetch([following])
    reference = network(device)
    if form == "custom factor":
        for parameter in reference.parameters():
            parameter.register_hook(lambda gradient: gradient / 2)
    actual = train(model, batches(device)[:, rank::size])
    tolerance = 2e-3 if form == "bfloat16" else 1e-5
    torch.testing.assert_close(actual, train(reference, batches(device)), rtol=0, atol=tolerance)


def test_fsdp_prefetches_without_waiting_for_other_ranks(rank: int, size: int, device: torch.device) -> None:
    model, reference = network(device), network(device)
    mesh = init_device_mesh(device.type, (size,))
    for module in (*model, model):
        sharded: Any = fully_shard(module, mesh=mesh)
    sharded._set_unshard_async_op(True)
    model[0].set_modules_to_forward_prefetch([model[1]] if rank == 0 else [])
    # The others reach the second layer's all-gather only once rank 0 has computed the first layer beside it.
    signals = towline.channel("prefetch")
    model[0][1].register_forward_hook(lambda *_: dist.barrier(signals))
    with torch.no_grad():
        torch.testing.assert_close(model(batches(device)[0]), reference(batches(device)[0]))


@pytest.mark.gpu
def test_an_all_reduce_spans_the_pieces_of_expandable_segments(size: int, gpu: torch.device) -> None:
    # The allocator maps 20 MiB at a time.
    data = torch.ones(11 << 20, device=gpu)
    (segment,) = (
        each for each in torch.cuda.memory_snapshot() if 0 <= data.data_ptr() - each["address"] < each["total_size"]
    )
    assert segment["is_expandable"] == ("expandable_segments" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""))
    dist.all_reduce(data)
    assert data.min() == data.max() == size


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_functional_collectives(rank: int, size: int, device: torch.device) -> None:
    own = torch.arange(size, device=device) + 10.0 * rank
    everyone = torch.stack([own + 10.0 * (each - rank) for each in range(size)])
    groups: list[Any] = [dist.group.WORLD, towline.channel("functional")]
    for group in groups:
        assert functional.all_reduce(own, "avg", group).tolist() == everyone.mean(0).tolist()
        assert functional.all_gather_tensor(own, 0, group).tolist() == everyone.flatten().tolist()
        assert functional.reduce_scatter_tensor(own, "sum", 0, group).tolist() == [everyone.sum(0)[rank].item()]
        assert functional.all_to_all_single(own, None, None, group).tolist() == everyone[:, rank].tolist()
        assert functional.broadcast(own, 1, group).tolist() == everyone[1].tolist()


def test_tensors_move_across_a_device_mesh(size: int, device: torch.device) -> None:
    mesh = init_device_mesh(device.type, (2, size // 2))
    whole = torch.arange(35.0, device=device).view(5, 7)
    spread = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
    assert torch.equal(spread.redistribute(mesh, [Shard(1), Replicate()]).full_tensor(), whole)
    parts = DTensor.from_local(whole, mesh, [Partial(), Partial()])
    assert torch.equal(parts.redistribute(mesh, [Shard(0), Shard(1)]).full_tensor(), whole * size)


def test_a_pipeline_matches_one_process(rank: int, size: int, device: torch.device) -> None:
    inputs, targets = batches(device)[:2]
    reference, model = network(device), network(device)
    nn.functional.mse_loss(reference(inputs), targets).backward()

    schedule = Schedule1F1B(PipelineStage(model[rank], rank, size, device), 4, nn.functional.mse_loss)
    schedule.step(*([inputs] if rank == 0 else []), target=targets if rank == size - 1 else None)
    torch.testing.assert_close(*([each.grad for each in net[rank].parameters()] for net in (model, reference)))


def test_a_checkpoint_is_saved_beside_other_collectives(size: int, device: torch.device, tmp_path: Path) -> None:
    folder = [tmp_path]
    dist.broadcast_object_list(folder)
    mesh = init_device_mesh(device.type, (size,))
    whole = torch.arange(24.0, device=device).view(8, 3)
    saving: Any = checkpoint.async_save(
        {"weights": distribute_tensor(whole, mesh, [Shard(0)])},
        checkpoint_id=folder[0],
        process_group=towline.channel("checkpoint"),
    )
    for _ in range(50):
        dist.all_reduce(torch.ones(8))
    saving.result()
    loaded = {"weights": distribute_tensor(torch.zeros(8, 3), mesh, [Shard(1)])}
    checkpoint.load(loaded, checkpoint_id=folder[0])
    assert torch.equal(loaded["weights"].full_tensor(), whole)
