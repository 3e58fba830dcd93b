"""The kinds of phase. Each writes its steps, and returns the blocks that it still holds."""

from collections import deque
from collections.abc import Callable

from hunt.description import MIB, log_uniform
from hunt.layers import Layers
from hunt.phase import Run
from hunt.script import Block

_COMPUTE, _GATHER, _REDUCE, _COPY, _CAPTURE = 0, 1, 2, 3, 4
_WEIGHTS_IN_A_LAYER = 4
_BIAS_BYTES = 4096
_RANKS = 8


def load(run: Run) -> list[Block]:
    """A model's weights, which stay. With `cast`, each is made from one twice its size."""
    layer = run.sizes(_WEIGHTS_IN_A_LAYER, 0.85 * run.budget_bytes / run.phase.width)
    embedding_bytes = run.budget_bytes * 0.15
    for size_bytes in [embedding_bytes, *layer * run.phase.width]:
        source = [run.allocate(2 * size_bytes)] if run.phase.cast else []
        run.allocate(size_bytes)
        run.allocate(_BIAS_BYTES)
        run.script.free_all(source)
    return []


def _train(run: Run, next_batch: Callable[[float], Block]) -> list[Block]:
    phase, script = run.phase, run.script
    weights_share = run.rng.uniform(0.05, 0.6)
    gradients_bytes = run.budget_bytes * weights_share / (1 + phase.optimizer_states)
    weights = run.sizes(2, gradients_bytes / phase.width)
    saved_layers = phase.width / 5 + 2 if phase.recompute else phase.width + 1
    layers = Layers(run, run.budget_bytes * (1 - weights_share) / saved_layers)
    states: list[Block] = []
    for length in run.steps():
        batch = next_batch(length)
        saved = [layers.checkpointed_forward(length) for _ in range(phase.width)]
        flowing, gradients = layers.loss(), []
        while saved:
            gradients += [run.allocate(size) for size in weights]
            flowing = layers.backward(length, saved.pop(), flowing)
        script.free_all((flowing, batch))
        if not states:  # An optimizer makes them in its first step, among that step's holes.
            states = [run.allocate(size) for size in weights * phase.width * phase.optimizer_states]
        if phase.optimizer_states > 1:
            script.free_all([run.allocate(size) for size in weights * phase.width])
        script.free_all(gradients)
    return states


def train(run: Run) -> list[Block]:
    """Activations are freed in reverse, while gradients pile up among them."""
    return _train(run, lambda length: run.allocate(length * run.budget_bytes / 500))


def prefetch(run: Run) -> list[Block]:
    """Training on large batches, which another stream copies in ahead of their step."""
    batch_bytes = run.budget_bytes / log_uniform(run.rng, 10, 100)
    ahead = deque(run.allocate(batch_bytes, _COPY) for _ in range(run.rng.randint(1, 3)))

    def next_batch(length: float) -> Block:
        ahead.append(run.allocate(batch_bytes * length, _COPY))
        run.hand_over(ahead[0], _COMPUTE)
        return ahead.popleft()

    return [*_train(run, next_batch), *ahead]


def infer(run: Run) -> list[Block]:
    """Few blocks live at once. Steps go round the streams, and the first collects the results."""
    layers = Layers(run, run.budget_bytes / run.phase.streams)
    for step, length in enumerate(run.steps()):
        stream = step % run.phase.streams
        result = layers.infer_all(length, stream)
        if stream != _COMPUTE:
            run.hand_over(result, _COMPUTE)
        run.script.free(result)
    return []


def decode(run: Run) -> list[Block]:
    """Each layer's keys and values are concatenated at every token, until the sequence ends."""
    phase, script = run.phase, run.script
    full_bytes = 0.9 * run.budget_bytes / (2 * phase.width)
    layers = Layers(run, full_bytes * 2)
    token = max(phase.growth_permille, 1) / 2000
    caches: list[Block] = []
    filled = end = 0.0
    for length in run.steps():
        added = token
        if filled >= end:
            script.free_all(caches)
            caches, end, filled = [], length, 0.0
            added = length * phase.shortest_percent / 100  # the prompt
        filled += added
        state, grown = run.allocate(full_bytes * added), []
        for layer in range(phase.width):
            for old in (caches[2 * layer : 2 * layer + 1], caches[2 * layer + 1 : 2 * layer + 2]):
                grown.append(run.allocate(full_bytes * filled))
                script.free_all(old)
            state = layers.infer(added, state)
        script.free(state)
        caches = grown
    return caches


def serve(run: Run) -> list[Block]:
    """Requests come and go at random. Each has a cache, which may grow by concatenation."""
    phase, script = run.phase, run.script
    mean_bytes = 0.7 * run.budget_bytes / phase.width
    growth_bytes = mean_bytes * phase.growth_permille / 4000
    running: list[tuple[int, float, Block]] = []
    for _ in run.steps():
        if len(running) < phase.width:
            size_bytes: float = run.size(mean_bytes)
            run.touch(2 * size_bytes)  # the prompt's activations
            steps = run.rng.uniform(phase.shortest_percent / 100, 1) * 3 * phase.width
            running.append((1 + round(steps), size_bytes, run.allocate(size_bytes)))
        script.free_all(cache for left, _, cache in running if not left)
        running = [request for request in running if request[0]]
        for index, (left, size_bytes, cache) in enumerate(running):
            grown = run.allocate(size_bytes + growth_bytes) if growth_bytes else cache
            running[index] = left - 1, size_bytes + growth_bytes, grown
            if growth_bytes:
                script.free(cache)
        run.touch(len(running) * mean_bytes / 10)
        run.end_layer()
    return [cache for _, _, cache in running]


def accumulate(run: Run) -> list[Block]:
    """Each step's result is concatenated to all the earlier ones, as an evaluation may do."""
    layers = Layers(run, run.budget_bytes / 4)
    first_event = run.script.events
    results = run.allocate(1)
    for length in run.steps():
        result = layers.infer_all(length)
        progress = min(1, (run.script.events - first_event) / max(1, run.phase.events))
        longer = run.allocate(0.45 * run.budget_bytes * progress)
        run.script.free_all((results, result))
        results = longer
    return [results]


def churn(run: Run) -> list[Block]:
    """No structure but the order of frees: every size is drawn afresh."""
    phase, rng = run.phase, run.rng
    most_live = 4 * phase.width
    live: list[Block] = []
    for length in run.steps():
        while len(live) < most_live:
            stream = rng.randrange(phase.streams)
            live.append(run.allocate(run.size(run.budget_bytes / most_live) * length, stream))
            if phase.streams > 1 and rng.random() < 0.25:
                run.hand_over(live[-1], (stream + 1) % phase.streams)
            run.end_layer(stream)
        for _ in range(rng.randint(1, most_live)):
            index = {"nested": -1, "fifo": 0, "random": rng.randrange(len(live))}[phase.order]
            run.script.free(live.pop(index))
    return live


def shard(run: Run) -> list[Block]:
    """As in FSDP: one stream gathers the next layer's weights, and another reduces gradients."""
    phase, script = run.phase, run.script
    weights_bytes = run.budget_bytes / log_uniform(run.rng, 12, 60)
    saved_layers = phase.width / 5 + 2 if phase.recompute else phase.width + 1
    layers = Layers(run, 0.6 * run.budget_bytes / saved_layers)

    def gather() -> Block:
        weights = run.allocate(weights_bytes, _GATHER)
        run.hand_over(weights, _COMPUTE)
        return weights

    for length in run.steps():
        weights, saved, shards = gather(), [], []
        for _ in range(phase.width):
            following = gather()
            saved.append(layers.checkpointed_forward(length))
            script.free(weights)
            weights = following
        flowing = layers.loss()
        while saved:
            following, gradient = gather(), run.allocate(weights_bytes)
            flowing = layers.backward(length, saved.pop(), flowing)
            shards.append(run.allocate(weights_bytes / _RANKS, _REDUCE))
            run.hand_over(gradient, _REDUCE)
            script.free_all((weights, gradient))
            weights = following
        script.free_all([weights, flowing, *shards])
    return []


def graphs(run: Run) -> list[Block]:
    """Captures a model at a few sizes as torch.cuda.graph does, then mixes in eager steps."""
    phase, script = run.phase, run.script
    count = 1 if phase.lengths == "fixed" else run.rng.randint(2, 8)
    layers = Layers(run, run.budget_bytes / (2 if phase.shared_pool else 1 + count))
    pools = [script.new_pool() for _ in range(1 if phase.shared_pool else count)]
    held = []
    for index in range(count):
        length = run.length(index / max(1, count - 1))
        held.append(run.allocate(length * min(MIB, run.budget_bytes / 100)))  # its input
        script.free(layers.infer_all(length, _CAPTURE))  # the warm-up
        script.empty_cache()
        script.select_pool(pools[index % len(pools)])
        held.append(layers.infer_all(length, _CAPTURE))
        script.select_pool(0)
    for length in run.steps():
        script.free(layers.infer_all(length))
    if phase.keep:
        return held
    script.free_all(held)
    for pool in pools:
        script.release_pool(pool)
    return []


KINDS: dict[str, Callable[[Run], list[Block]]] = {
    kind.__name__: kind
    for kind in (load, train, prefetch, infer, decode, serve, accumulate, churn, shard, graphs)
}
