"""RoIAlign's GPU kernels, without a GPU."""

import os
import subprocess
import sys

import pytest
import torch

triton = pytest.importorskip("triton")


def test_the_kernels_equal_torch_when_interpreted():
    # Triton reads this variable when it is imported, so the check needs a process of its own.
    done = subprocess.run([sys.executable, __file__], env={**os.environ, "TRITON_INTERPRET": "1"})
    assert done.returncode == 0


@pytest.mark.parametrize("name", ["gather_kernel", "scatter_kernel"])
def test_the_kernels_build_for_an_old_gpu(name):
    from frcnn.ops import cells_triton

    kernel = getattr(cells_triton, name)
    sizes = {"TAPS": 16, "SUMS": 8, "CHANNELS": 128}
    types = ["*fp32", "*i32", "*fp32", "*fp16", "i32", "i32", *["constexpr"] * 3]
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), sizes)
    assert triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 75, 32)).asm["cubin"]


if __name__ == "__main__":
    from frcnn.ops import cells, triton_check

    triton_check._try_weighted_sums(torch.device("cpu"))
    torch.manual_seed(0)
    table = torch.randn(30, 130, requires_grad=True)
    rows = torch.randint(30, (21, 4), dtype=torch.int32)
    weights = torch.randn(21, 4).relu()
    upstream = torch.randn(21, 130)
    expected = (table[rows] * weights[..., None]).sum(1)
    cells.triton_works = lambda device: True
    sums = cells.weighted_sums(table, rows, weights)
    torch.testing.assert_close(sums, expected)
    torch.testing.assert_close(*(torch.autograd.grad(own, table, upstream) for own in (sums, expected)))
