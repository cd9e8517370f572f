"""Keep a process that will fork from opening CUDA, after which its children cannot train."""

import os


def prepare_gpu(wanted: bool) -> None:
    """Call it before any task is loaded. Both variables are read when CUDA is first asked for."""
    # Otherwise `torch.cuda.is_available()` initialises the driver.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    if not wanted:
        # Where PyTorch sees a GPU, work on the CPU uses it too: a backward pass starts threads
        # that forbid any in a later fork, and an optimiser's step asks for the current stream.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
