"""Compiles the Triton kernels for an H100 at the paper's size, which needs no GPU."""

import triton
from triton.backends.compiler import GPUTarget

from dualprocess.synthetic.engines import triton_kernels as kernels

CONSTANTS = {"ANSWERS": 384, "TOKENS": 11002, "WIDTH": 64, "COLUMNS": 64, "BLOCK": 64}
CONSTANTS |= {"BFLOAT16": True, "SIZE": 921024, "BIAS": 704128, "BODY": 715136}
CONSTANTS |= {"BETA1": 0.9, "BETA2": 0.999, "EPS": 1e-8}
TYPES = {"targets": "*i64", "forgets": "*u8", "run_stride": "i32"}

if __name__ == "__main__":
    for kernel in (kernels.loss_by_answer, kernels.gradient_by_token, kernels.adamw):
        names = kernel.arg_names
        signature = {n: "constexpr" if n in CONSTANTS else TYPES.get(n, "*fp32") for n in names}
        constants = {name: CONSTANTS[name] for name in names if name in CONSTANTS}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        if triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]:
            print(kernel.__name__)
