"""Runs unmodified PyTorch on the simulator. Prints what each `see_*` function saw, as JSON.

With --everything it adds the slow checks, which one allocator is enough for.
"""

import json
import sys
import threading
import traceback

import torch
from torch import nn
from torch.nn import functional

from treering import simulation

MIB = 1 << 20


def noise(count, seed=0):
    return torch.randint(1, 256, (count,), dtype=torch.uint8, generator=torch.manual_seed(seed))


def blank(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def see_devices():
    properties = torch.cuda.get_device_properties(1)
    return [
        torch.cuda.device_count(),
        properties.name,
        properties.total_memory,
        properties.multi_processor_count,
        properties.max_threads_per_multi_processor,
        properties.L2_cache_size,
    ]


def see_a_new_thread_allocate():
    sizes = []
    thread = threading.Thread(target=lambda: sizes.append(len(torch.empty(5 << 28, device="cuda"))))
    torch.cuda.empty_cache()
    thread.start()
    thread.join()
    return sizes


def see_out_of_memory():
    try:
        torch.empty(9 << 30, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError as error:
        return str(error)


def see_counters():
    torch.cuda.empty_cache()
    before, count = simulation.counters(), simulation.memory_call_count()
    blank(200 * MIB // 4).sum().item()
    torch.cuda.synchronize()
    after = simulation.counters()
    calls = {name: after.calls[name] - before.calls[name] for name in after.calls}
    return {
        "calls": {name: count for name, count in calls.items() if count},
        "total": simulation.memory_call_count() - count,
        "modelled_ms": after.modelled_ms - before.modelled_ms,
        "waits": after.blocking_waits - before.blocking_waits,
        "synchronizations": after.device_synchronizations - before.device_synchronizations,
    }


def see_copied_bytes_after_reuse_on_two_streams():
    streams, kept, intact = [torch.cuda.Stream(), torch.cuda.Stream()], {}, []
    for turn in range(120):
        with torch.cuda.stream(streams[turn % 2]):
            data = noise(1 + turn * 7919 * 13 % (3 * MIB), turn)
            if turn % 6 in kept:
                old_data, old_tensor = kept[turn % 6]
                intact.append(torch.equal(old_tensor.cpu(), old_data))
            kept[turn % 6] = data, data.pin_memory().cuda(non_blocking=True).clone()
            blank(turn * 50_000).exp()
    return intact


def see_large_and_filled_tensors():
    data = noise(40 * MIB)
    large = torch.full((3 << 30,), 7, dtype=torch.uint8, device="cuda")
    large[-len(data) :].copy_(data)
    copy = large.clone()
    filled = [
        torch.full((5,), 3, dtype=dtype, device="cuda")[1:].fill_(2).tolist()
        for dtype in (torch.int8, torch.bfloat16, torch.float32, torch.int64)
    ]
    return [torch.equal(copy[-len(data) :].cpu(), data), copy[5 << 29].item(), filled]


def see_results_in_reused_memory():
    def after_dirtying(operation):
        dirt = [noise(512).pin_memory().cuda(non_blocking=True) for _ in range(64)]
        addresses = {tensor.data_ptr() for tensor in dirt}
        del dirt
        result = operation()
        assert result.numel() == 0 or result.data_ptr() in addresses
        return result.tolist()

    source = blank(2)
    return [
        after_dirtying(lambda: source + 1),
        after_dirtying(lambda: source.sum()),
        after_dirtying(lambda: torch.empty(0, device="cuda").resize_(2)),
        after_dirtying(lambda: source.nonzero()),
    ]


def see_an_empty_tensor_written_from_another_stream():
    """Zeroing a new tensor must not undo a later write, nor hide bytes from an earlier read."""
    old = noise(4 * MIB, 1).pin_memory().cuda(non_blocking=True)
    address, earlier_read = old.data_ptr(), old.to("cpu", non_blocking=True)
    del old
    new = torch.empty(4 * MIB, dtype=torch.uint8, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        new[:100].copy_(noise(100, 2))
    torch.cuda.synchronize()
    expected = torch.cat([noise(100, 2), torch.zeros(4 * MIB - 100, dtype=torch.uint8)])
    return [
        new.data_ptr() == address,
        torch.equal(earlier_read, noise(4 * MIB, 1)),
        torch.equal(new.cpu(), expected),
    ]


def see_a_missing_record_stream():
    side, output = torch.cuda.Stream(), torch.empty(MIB, dtype=torch.uint8).pin_memory()
    tensor = noise(MIB, 1).cuda()
    with torch.cuda.stream(side):
        output.copy_(tensor, non_blocking=True)
    del tensor
    noise(MIB, 2).cuda()
    side.synchronize()
    return torch.equal(output, noise(MIB, 2))


def adam_steps_under_a_scaler():
    model = nn.Linear(8, 8).cuda()
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler()
    for _ in range(5):
        with torch.autocast("cuda"):
            loss = model(torch.randn(4, 8).cuda()).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return optimizer.state[model.weight]["step"].item()


def ordinary_operations():
    torch.backends.cudnn.enabled = True
    layers = [
        (nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2)), blank(2, 3, 8, 8)),
        (nn.LSTM(8, 4, 2), blank(5, 2, 8)),
        (nn.TransformerEncoderLayer(64, 4), blank(16, 2, 64)),
    ]
    results = [layer.cuda()(inputs)[0] for layer, inputs in layers]
    query = blank(1, 2, 16, 64, dtype=torch.half, requires_grad=True)
    results.append(functional.scaled_dot_product_attention(query, query, query, is_causal=True))
    for result in results:
        result.sum().backward()
    with torch.profiler.profile(profile_memory=True):
        results += [blank(9).sort()[0], blank(9).prod(), torch.fft.rfft(blank(8))]
    results += [torch.linalg.qr(blank(4, 3))[0], blank(3, 2).to("cuda:1").t().contiguous()]
    return [list(result.shape) for result in results]


def see_a_graph_replay():
    source, graph = torch.zeros(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copy = source.clone()
    source.copy_(torch.tensor([1.0, 2.0, 3.0]))
    graph.replay()
    return copy.tolist()


def receive(queue, done):
    tensor = queue.get(timeout=600)
    tensor[100:].copy_(tensor[:100].cpu())
    torch.cuda.synchronize()
    done.put(torch.cuda.mem_get_info()[0])
    del tensor


def start_receiver():
    """Forks before CUDA starts, which saves importing PyTorch again."""
    context = torch.multiprocessing.get_context("fork")
    queue, done = context.Queue(), context.Queue()
    process = context.Process(target=receive, args=(queue, done), daemon=True)
    process.start()

    def see_another_process():
        tensor = torch.cat([noise(100), noise(100, 1)]).cuda()
        free_bytes = torch.cuda.mem_get_info()[0]
        queue.put(tensor)
        taken_bytes = free_bytes - done.get(timeout=120)
        process.join()
        return [torch.equal(tensor[100:].cpu(), noise(100)), taken_bytes]

    return see_another_process


def main():
    checks = [value for name, value in globals().items() if name.startswith("see_")]
    if "--everything" in sys.argv:
        checks += [adam_steps_under_a_scaler, ordinary_operations, start_receiver()]
    seen = {"needed_values_at_first": simulation.value_dependent_kernel_count() > 0}
    for check in checks:
        try:
            seen[check.__name__.removeprefix("see_")] = check()
        except Exception:
            seen[check.__name__.removeprefix("see_")] = traceback.format_exc()
    seen["needed_values"] = simulation.value_dependent_kernel_count() > 0
    seen["violations"] = simulation.counters().violations
    print(json.dumps(seen))


if __name__ == "__main__":
    main()
