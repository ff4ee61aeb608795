"""Repeat a step of tensor work. On CUDA, its kernels are recorded once and then replayed.

Python takes longer to launch a step's thousand small kernels than a GPU takes to run them.
Recording a CUDA graph costs about one step, and compiles nothing.
"""

from collections.abc import Callable
from functools import cache

import torch

_FEWEST_REPLAYED = 4


def repeat(step: Callable[[], None], times: int, device: torch.device) -> None:
    """`step` must update its tensors in place, keep their shapes, and read no value back."""
    if device.type != "cuda" or times < _FEWEST_REPLAYED:
        for _ in range(times):
            step()
        return
    stream, graph = _recording_stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            step()  # whatever is made on first use must exist before the recording
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                step()
            for _ in range(times - 1):
                graph.replay()
    finally:
        stream.synchronize()  # the graph's memory is freed on return


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream can't be recorded, and cuBLAS keeps a workspace for each other one."""
    return torch.cuda.Stream(device)
