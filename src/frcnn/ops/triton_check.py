"""Whether frcnn's Triton kernels can be used on a device."""

from functools import cache

import torch

from frcnn.errors import first_line
from frcnn.utils.console import log


@cache
def triton_works(device: torch.device) -> bool:
    """Found by trying: it takes Triton, a C compiler, Python's headers and a GPU that Triton supports."""
    if device.type != "cuda":
        return False
    try:
        _try_nms(device)
        _try_weighted_sums(device)
    except Exception as error:
        log.info(
            f"Triton cannot run here, so NMS runs on the host and nothing is compiled: {first_line(error)}"
        )
        return False
    return True


def _try_nms(device: torch.device) -> None:
    from frcnn.ops.nms_triton import nms_on_device

    # A chain of boxes, of which every other one survives.
    left = torch.arange(400.0, device=device)[None]
    boxes = torch.stack([left, 0 * left, left + 4, 0 * left + 4], -1)
    places, kept = nms_on_device(boxes, -left, left >= 0, 0 * left.long(), 0.5, 256)
    if places[kept].tolist() != list(range(0, 400, 2)):
        raise RuntimeError("its NMS kernel gives a wrong result")


def _try_weighted_sums(device: torch.device) -> None:
    from frcnn.ops.cells_triton import gather_on_device, scatter_on_device

    table = torch.tensor([[1.0], [10.0]], device=device)
    rows = torch.tensor([[0, 1], [1, 1]], dtype=torch.int32, device=device)
    weights = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device=device)
    sums = gather_on_device(table, rows, weights)
    gradient = scatter_on_device(table, rows, weights, 2)
    if torch.cat([sums, gradient]).flatten().tolist() != [21, 70, 1, 72]:
        raise RuntimeError("its RoIAlign kernels give a wrong result")
