"""What PyTorch does on the simulated GPU. The argument lists convolutions to measure."""

import dataclasses
import json
import sys

import torch
from torch import nn
from torch.nn import functional

from treering import simulation


def blank(*shape, dtype=torch.half, **options):
    return torch.empty(*shape, device="cuda", dtype=dtype, **options)


def workspace_bytes(images, filters, **options):
    torch.cuda.reset_peak_memory_stats()
    output = functional.conv2d(images, filters, **options)
    stats = torch.cuda.memory_stats()
    del output
    return stats["requested_bytes.all.peak"] - stats["requested_bytes.all.current"]


def trained(output):
    output.sum().backward()
    return output.grad_fn.name()


def see_device():
    device = torch.cuda.get_device_properties(0)
    return [device.name, device.major, device.minor, device.multi_processor_count]


def see_memory():
    return torch.cuda.mem_get_info()


def see_cublas_bytes():
    blank(8, 8) @ blank(8, 8)
    return torch.cuda.memory_allocated()


def see_attention():
    query = blank(1, 2, 128, 64, requires_grad=True)
    return trained(functional.scaled_dot_product_attention(query, query, query, is_causal=True))


def see_workspaces():
    return [
        workspace_bytes(
            blank(32, inputs, size, size),
            blank(outputs, inputs // groups, width, width),
            stride=stride,
            padding=width // 2,
            groups=groups,
        )
        for inputs, size, outputs, width, stride, groups in json.loads(sys.argv[1])
    ]


def see_workspace_choices():
    images, filters = blank(8, 64, 256, 256), blank(64, 64, 3, 3)
    last = [each.to(memory_format=torch.channels_last) for each in (images, filters)]
    seen = {"plain": workspace_bytes(images, filters), "channels_last": workspace_bytes(*last)}
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        workspace_bytes(images[:4], filters)
        seen["benchmarked"] = workspace_bytes(images[:4], filters)
        seen["without_tf32"] = workspace_bytes(images.float(), filters.float())
    torch.cuda.empty_cache()
    hog = blank(torch.cuda.mem_get_info()[0] - (100 << 20), dtype=torch.uint8)
    seen["on_a_full_device"] = workspace_bytes(images, filters)
    del hog
    return seen


def see_layers():
    images = blank(2, 8, 9, 9, dtype=torch.float, requires_grad=True)
    grid = functional.affine_grid(images[:, :2, 0, :3], images.shape, align_corners=True)
    labels = torch.tensor([1, 2, 3, 1], dtype=torch.int32)
    scores = blank(10, 2, 5, dtype=torch.float, requires_grad=True)
    outputs = [
        nn.BatchNorm2d(8).cuda()(images),
        nn.ConvTranspose2d(8, 8, 3).cuda()(images),
        functional.grid_sample(images, grid, align_corners=True),
        functional.ctc_loss(scores, labels, [10, 10], [2, 2], reduction="none"),
    ]
    return [trained(output) for output in outputs]


def see_recurrent_weights():
    """Whether the weights tile cuDNN's flat buffer, and keep their values in it."""
    seen = []
    for layer in (
        nn.LSTM(8, 16, 2, dropout=0.1, bidirectional=True),
        nn.LSTM(8, 16, 3, proj_size=4, bidirectional=True),
        nn.GRU(8, 16, 3),
        nn.RNN(8, 16),
    ):
        values = [weight.clone() for weight in layer.parameters()]
        weights = list(layer.cuda().parameters())
        seen.append(
            [
                trained(layer(blank(5, 2, 8, dtype=torch.float))[0]),
                sum(weight.nbytes for weight in weights) == weights[0].untyped_storage().nbytes(),
                all(map(torch.equal, values, (weight.cpu() for weight in weights))),
            ]
        )
    return seen


def see_grouped_products():
    matrices = blank(4, 64, 64, dtype=torch.bfloat16)
    return torch._grouped_mm(matrices, matrices.transpose(1, 2)).shape


def see_counters():
    return {
        **dataclasses.asdict(simulation.counters()),
        "cudnn": simulation.cudnn_workspace_bytes(),
    }


print(json.dumps({key[4:]: see() for key, see in list(globals().items()) if key[:4] == "see_"}))
