"""Selects the engine's backend, and configures torch in a worker process."""

from qablate.agents.base import Mode
from qablate.errors import InputError


def select_mode(device: str, eager: bool) -> Mode:
    """The backend for `--device` and `--eager`."""
    if device == "cuda":
        import torch

        if eager:
            raise InputError("--eager and --device cuda are mutually exclusive; pass only one")
        if not torch.cuda.is_available():
            cause = "finds no GPU" if torch.version.cuda else "is a CPU build"
            raise InputError(
                f"--device cuda needs an NVIDIA GPU, but torch {torch.__version__} {cause}. "
                "Use --device cpu or, on a machine with a GPU, `make install TORCH=default`."
            )
        return "cuda"
    return "eager" if eager else "compiled"


def configure_torch() -> None:
    import torch

    torch.set_num_threads(1)
    # Adam's moments for dead ReLU units decay to denormals, which are many times slower.
    torch.set_flush_denormal(True)
