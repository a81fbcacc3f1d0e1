"""With this folder on PYTHONPATH, stock torch finds two simulated GPUs. SIMULATED_GPU_DIR names where they were built.

Streams, events, the caching allocator and all of torch.distributed are torch's own. Only the kernels are not.
"""

import ctypes
import os

folder = os.environ["SIMULATED_GPU_DIR"]
# To share expandable segments between processes, torch would ask NVML, which has no stand-in.
os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "0"
# Ahead of torch, so that its calls bind to this runtime. The driver comes with it, and Towline then finds that too.
ctypes.CDLL(f"{folder}/libsimulated_runtime.so", os.RTLD_GLOBAL)

import torch  # noqa: E402

kernels = ctypes.CDLL(f"{folder}/libsimulated_kernels.so")
torch.cuda._sleep = lambda cycles: kernels.simulated_sleep(ctypes.c_int64(cycles))
torch.backends.cudnn.enabled = False
