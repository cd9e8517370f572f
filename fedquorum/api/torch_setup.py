"""What PyTorch reads from the environment, set before it is loaded."""

import os


def prepare_torch(wants_gpu: bool) -> None:
    """A process that will fork must not open CUDA, or its children cannot train."""
    # Each large tensor is new memory, and costs a fault for every page of it.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Otherwise `torch.cuda.is_available()` initialises the driver.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    if not wants_gpu:
        # Where PyTorch sees a GPU, work on the CPU uses it too: a backward pass starts threads
        # that forbid any in a later fork, and an optimiser's step asks for the current stream.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
