"""The sizes that a phase asks for: a family of them, and how they change from step to step."""

import math
import random

from hunt.description import Phase, log_uniform

# A transformer's tensors, in hidden states: statistics, heads, states, fused projections and MLPs.
_TENSOR_MULTIPLES = (1 / 1024, 1 / 256, 1 / 8, 1 / 4, 1 / 2, 1, 1, 1, 1, 2, 2.6875, 3, 3.5, 4, 4)
_TENSOR_MEAN = sum(_TENSOR_MULTIPLES) / len(_TENSOR_MULTIPLES)
_WIDE_SPAN = 1 << 16
_BUCKET_COUNT = 6
_RARE_ODDS = 0.04


def _round_like_a_shape(size: float) -> int:
    """To three significant bits, as a product of dimensions tends to be."""
    unit = 1 << max(0, int(size).bit_length() - 3)
    return max(1, round(size / unit)) * unit


def draw_size(rng: random.Random, family: str, mean_bytes: float) -> int:
    mean_bytes = max(mean_bytes, 16)
    if family == "tensors":
        return math.ceil(
            _round_like_a_shape(mean_bytes / _TENSOR_MEAN) * rng.choice(_TENSOR_MULTIPLES)
        )
    if family == "powers":
        return 1 << max(0, round(math.log2(mean_bytes)) + rng.randint(-5, 2))
    if family == "uniform":
        return round(mean_bytes * rng.uniform(0.1, 1.9))
    if family == "wide":
        largest = mean_bytes * math.log(_WIDE_SPAN)
        return log_uniform(rng, max(1, largest / _WIDE_SPAN), largest)
    assert family == "even", family
    return round(mean_bytes)


def draw_sizes(rng: random.Random, family: str, count: int, total_bytes: float) -> list[int]:
    """Draws again if need be, so that a few sizes from a wide family are still near the total."""
    tries = [[draw_size(rng, family, total_bytes / count) for _ in range(count)] for _ in range(4)]
    return min(tries, key=lambda sizes: abs(math.log(sum(sizes) / max(total_bytes, 1))))


def draw_length(rng: random.Random, phase: Phase, progress: float) -> float:
    """A step's sizes as a share of the largest. `progress` goes from 0 to 1 over the phase."""
    position = {
        "fixed": 1.0,
        "buckets": rng.randrange(_BUCKET_COUNT) / (_BUCKET_COUNT - 1),
        "random": rng.random(),
        "rising": progress,
        "falling": 1 - progress,
        "rare": 1.0 if rng.random() < _RARE_ODDS else 0.2 * rng.random(),
    }[phase.lengths]
    shortest = phase.shortest_percent / 100
    return 1 - (1 - shortest) * (1 - position)
