"""Request patterns that are hard on an allocator that stitches.

Usage: patterns.py NAME [--length FACTOR]. As in workloads.py, nothing is downloaded and no job
branches on a tensor's value. The last line printed is JSON.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator

import torch
import transformers as hf
from runner import main, turns
from torch import Tensor, nn
from workloads import gpt2, rng, text, tokens

KIB, MIB = 1 << 10, 1 << 20


def block(size_bytes: int) -> Tensor:
    return torch.empty(size_bytes, dtype=torch.uint8, device="cuda")


def steps(count: int) -> Iterator[int]:
    """A loop that the allocator can count, because an optimizer drives it."""
    optimizer = torch.optim.SGD([torch.zeros(1, device="cuda", requires_grad=True)])
    for step in turns(count):
        yield step
        optimizer.step()


def survivors() -> None:
    """Small results outlive the activations they were allocated among, in a bounded history."""
    history: deque[Tensor] = deque(maxlen=2000)
    for _ in steps(1000):
        activations = []
        for _ in range(20):
            activations.append(block(rng.randint(8 * MIB, 200 * MIB)))
            history.append(block(300 * KIB))
        del activations
        block(2048 * MIB)


@torch.no_grad()
def long_decode() -> None:
    """A KV cache that is concatenated at every token: no size ever comes twice."""
    with torch.device("cuda"):
        model: nn.Module = hf.OPTForCausalLM(hf.OPTConfig())
        model.half().eval()
    out = model(tokens(128, 128), use_cache=True, logits_to_keep=1)
    for _ in turns(512):
        out = model(tokens(128, 1), past_key_values=out.past_key_values, use_cache=True)


def sharded_varlen() -> None:
    """Layers are gathered on one stream and reduced on another while lengths vary, as in FSDP."""
    gather, reduce = torch.cuda.Stream(), torch.cuda.Stream()
    compute = torch.cuda.current_stream()

    def gathered() -> Tensor:
        with torch.cuda.stream(gather):
            weights = block(400 * MIB).zero_()
        compute.wait_stream(gather)
        weights.record_stream(compute)
        return weights

    for _ in steps(200):
        size_bytes = rng.randint(20 * MIB, 160 * MIB)
        saved = []
        for _ in range(12):
            weights = gathered()
            saved.append((block(size_bytes).zero_(), block(4 * size_bytes).zero_()))
        while saved:
            weights, gradient = gathered(), block(400 * MIB).zero_()
            saved.pop()
            reduce.wait_stream(compute)
            with torch.cuda.stream(reduce):
                block(50 * MIB).zero_()
            gradient.record_stream(reduce)
        del weights, gradient
        torch.cuda.synchronize()


def four_streams() -> None:
    """Requests of varying size go round four streams, and the host never waits for the device."""
    streams = [torch.cuda.Stream() for _ in range(4)]
    for step in steps(400):
        with torch.cuda.stream(streams[step % 4]):
            size_bytes = rng.randint(4 * MIB, 120 * MIB)
            state = block(size_bytes).zero_()
            for _ in range(6):
                state = (block(4 * size_bytes).zero_(), block(size_bytes).zero_())[1]
            del state


def empty_cache_each_step() -> None:
    """A common habit: the cache is emptied after every batch."""
    model, batch = gpt2().eval(), text(8, 128, 1024)
    with torch.no_grad():
        for _ in turns(100):
            model(**batch())
            torch.cuda.empty_cache()


def serving() -> None:
    """Requests arrive and end at random, and each one's cache grows by concatenation."""
    running: list[tuple[int, Tensor]] = []
    for _ in steps(1500):
        if len(running) < 48:
            running.append((rng.randint(10, 120), block(rng.randint(4 * MIB, 128 * MIB))))
        running = [(left, cache) for left, cache in running if left]
        for index, (left, cache) in enumerate(running):
            running[index] = left - 1, block(cache.numel() + 128 * KIB)
        block(len(running) * 6 * MIB)


PATTERNS: dict[str, Callable[[], None]] = {
    job.__name__: job
    for job in (
        survivors,
        long_decode,
        sharded_varlen,
        four_streams,
        empty_cache_each_step,
        serving,
    )
}


if __name__ == "__main__":
    hf.logging.set_verbosity(logging.ERROR)
    main(PATTERNS)
