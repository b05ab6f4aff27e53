"""Data-parallel training across the processes that torchrun started, or in this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, distributed, nn

from napari_confgrade.encoders.runtime import Runtime, choose_runtime

_LONGEST_WAIT = timedelta(hours=24)  # for the slowest process to read its share of the slides


@dataclass(frozen=True)
class Processes:
    """This process's place in a distributed run: number `rank` of `size`, counted from 0."""

    rank: int
    size: int
    runtime: Runtime

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def share(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the processes."""
        if self.size == 1:
            return module
        if self.runtime.device.type == "cuda":
            module = convert_sync_batchnorm(module)  # torch's drops the ReLU of timm's fused norms
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def gather(self, rows: Tensor) -> Tensor:
        """Every process's rows, for a loss that each of them computes over the whole batch."""
        if self.size == 1:
            return rows
        parts = [torch.empty_like(rows) for _ in range(self.size)]
        distributed.all_gather(parts, rows.detach())
        # Gradients are averaged over the processes but should be summed, so scale this one's up.
        parts[self.rank] = rows.detach() + self.size * (rows - rows.detach())
        return torch.cat(parts)


@contextmanager
def join_processes(device: str | None, *, exact: bool) -> Iterator[Processes]:
    """Join the processes that torchrun started, if any. Each takes the GPU of its own number."""
    runtime = choose_runtime(device, exact=exact)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(0, 1, runtime)
        return
    on_gpu = runtime.device.type == "cuda"
    runtime = choose_runtime(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu", exact=exact)
    if on_gpu:
        torch.cuda.set_device(runtime.device)
    distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=_LONGEST_WAIT)
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size(), runtime)
    finally:
        distributed.destroy_process_group()
