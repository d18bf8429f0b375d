"""Compiles LLVM IR for the host CPU with llvmlite, and caches the machine code."""

import functools

import llvmlite
from llvmlite import binding

from qablate.agents.engine.compiler.tiling import Processor
from qablate.cache import get_or_create_entry

binding.initialize_native_target()
binding.initialize_native_asmprinter()


@functools.cache
def describe_cpu() -> tuple[str, str]:
    """Return the name and the features of the host CPU."""
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def detect_processor() -> Processor:
    features = describe_cpu()[1].split(",")
    if "+avx512f" in features:
        return Processor(vector_length=16, register_count=32)
    if "+avx" in features:
        return Processor(vector_length=8, register_count=16)
    return Processor(vector_length=4, register_count=32)


def load_module(source: str) -> binding.ExecutionEngine:
    """Return an engine whose `get_function_address` finds the functions that `source` defines."""
    key = repr((source, llvmlite.__version__, binding.get_default_triple(), describe_cpu()))
    code = get_or_create_entry("engine", key, lambda: _compile_module(source))
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _create_target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _compile_module(source: str) -> bytes:
    machine, module = _create_target_machine(), binding.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # promotes variables to registers; no other pass is needed
    passes.run(
        module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
    )
    return machine.emit_object(module)


def _create_target_machine() -> binding.TargetMachine:
    name, features = describe_cpu()
    return binding.Target.from_default_triple().create_target_machine(name, features, jit=True)
