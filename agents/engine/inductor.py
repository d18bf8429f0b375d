"""The CUDA mode's interface to torch's Inductor compiler. No other module uses `torch._inductor`.

Its modules are imported on first use, because importing them takes seconds.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from qablate.agents.engine.inductor_cache import use_cache_entry

OPTIONS = {"compile_threads": 1}  # there is already one worker process per core


def compile_function(
    function: Callable[..., Any], example_inputs: list[Tensor]
) -> Callable[..., Any]:
    """Trace and compile `function` for the layouts of `example_inputs`."""
    from torch.fx.experimental.proxy_tensor import make_fx

    module = make_fx(function)(*example_inputs)
    module.graph.eliminate_dead_code()
    module.recompile()
    layouts = [(x.shape, x.stride(), x.dtype, x.device) for x in example_inputs]
    with use_cache_entry(repr((module.code, layouts))):
        from torch._inductor import standalone_compile

        # Of Inductor's entry points for a traced graph, only this one uses its cache.
        return standalone_compile(
            module,
            list(example_inputs),
            dynamic_shapes="from_example_inputs",
            options={"config_patches": OPTIONS},
        )
