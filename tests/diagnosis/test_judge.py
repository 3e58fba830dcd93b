"""The judge, on synthetic series and without PyTorch."""

import random

import pytest

from treering.diagnosis.collect.timeline import Sample, Timeline, band_generations
from treering.diagnosis.facts.evidence import Holder, Purpose, Scope, Trend
from treering.diagnosis.facts.floor import Floor, Moment
from treering.diagnosis.introspect.code_owner import Line
from treering.diagnosis.judge import growth as judge

BLOCK = 1000
ROOM = 1 << 40


def trend_of(counts, *, sizes=None, trains=lambda generation: True, holder=None, **facts):
    """`counts` has the number of settled blocks in each generation from 1."""
    line = Line("train.py", facts.pop("line", 1), "train")
    trend, trained = Trend(0, line, line, **facts), 0
    for generation, count in enumerate(counts, start=1):
        trained += trains(generation)
        size_bytes = count * BLOCK if sizes is None else sizes[generation - 1]
        trend.block_count.observe(Moment(generation, trained), count, size_bytes)
        trend.all_bytes.observe(Moment(generation, trained), size_bytes, size_bytes)
    trend.live_bytes = trend.bytes_at_search = size_bytes
    trend.holders = {holder: 1.0} if holder else {}
    return trend, Moment(generation, trained)


def judged(*trends_and_moments, room_bytes=ROOM):
    trends, moments = zip(*trends_and_moments, strict=True)
    found = judge.judge(trends, moments[0], room_bytes)
    return judge.verdict(found, trends, moments[0]), found


def verdict_of(counts, **keywords):
    return judged(trend_of(list(counts), **keywords))[0]


@pytest.mark.parametrize("generations", [18, 200, 20_000])
def test_steady_growth_is_a_leak_at_its_rate(generations):
    verdict, (growth,) = judged(trend_of(range(1, generations + 1)))
    assert (verdict, growth.main.ramp.first_generation) == ("leak", 1)
    assert growth.bytes_per_generation == pytest.approx(BLOCK)
    assert growth.retained_bytes == generations * BLOCK


@pytest.mark.parametrize(
    ("verdict", "series"),
    [
        ("clean", lambda n: 3),
        ("clean", lambda n: min(n, 150)),
        ("clean", lambda n: (n > 1) + (n > 30) + (n > 190)),
        ("clean", lambda n: n % 8),
        ("clean", lambda n: n % 20),
        ("clean", lambda n: n.bit_length()),
        ("clean", lambda n: max(0, n - 194)),
        ("clean", lambda n: min(n % 100, 30)),
        ("buildup", lambda n: n % 70),
        ("buildup", lambda n: n if n < 120 else 0),
        ("buildup", lambda n: n if n < 60 else n - 60),
        ("leak", lambda n: n // 10),
        ("leak", lambda n: n // 40),
        ("leak", lambda n: 5 + max(0, n - 160)),
        ("leak", lambda n: n * n),
        ("leak", lambda n: n + 50 * min(n, 20)),
        ("leak", lambda n: n % 20 + n // 20),
        ("leak", lambda n: n if n < 20 else n - 20),
    ],
)
def test_shapes_over_two_hundred_generations(verdict, series):
    assert verdict_of(map(series, range(1, 201))) == verdict


@pytest.mark.parametrize(
    ("verdict", "counts"),
    [("inconclusive", [1] * 9), ("clean", [1] * 10), ("inconclusive", range(1, 11))],
)
def test_short_runs(verdict, counts):
    assert verdict_of(counts) == verdict


def independent(rng, length):
    return [rng.randint(1, 60) for _ in range(length)]


def bounded_queue(rng, length):
    counts = [0]
    for _ in range(length):
        counts.append(min(10, max(0, counts[-1] + rng.choice((-1, 1)))))
    return counts


def requests_in_flight(rng, length):
    ends = [start + rng.expovariate(1 / 12) for start in range(length)]
    return [sum(end > now for end in ends[max(0, now - 150) : now]) for now in range(length)]


def cache_of_shapes(rng, length):
    seen = set()
    return [seen.add(rng.randrange(length // 5)) or len(seen) for _ in range(length)]


def episodes(rng, length):
    counts = []
    while len(counts) < length:
        counts += range(rng.randint(5, 20))
    return counts[:length]


@pytest.mark.parametrize("length", [60, 200, 500])
@pytest.mark.parametrize(
    "series", [independent, bounded_queue, requests_in_flight, cache_of_shapes, episodes]
)
def test_bounded_noise_is_hardly_ever_a_leak(series, length):
    verdicts = [verdict_of(series(random.Random(seed), length)) for seed in range(100)]
    assert verdicts.count("leak") <= (2 if length < 100 else 0)


@pytest.mark.parametrize(("chance", "noise"), [(1, 3), (1, 20), (0.5, 0), (0.2, 0)])
def test_an_irregular_leak_is_nearly_always_found(chance, noise):
    def series(rng):
        kept = 0
        return [
            (kept := kept + (rng.random() < chance)) + rng.randint(0, noise) for _ in range(300)
        ]

    verdicts = [verdict_of(series(random.Random(seed))) for seed in range(100)]
    assert verdicts.count("leak") >= 95


def test_evaluation_neither_ends_a_training_leak_nor_dilutes_it():
    verdict, (growth,) = judged(
        trend_of([min(n, 80) for n in range(1, 201)], trains=lambda n: n <= 80)
    )
    assert (verdict, growth.bytes_per_generation) == ("leak", BLOCK)


@pytest.mark.parametrize(("size_bytes", "verdict"), [(256, "clean"), (1 << 20, "leak")])
def test_a_final_evaluation_may_keep_small_results(size_bytes, verdict):
    counts = [max(0, n - 100) for n in range(1, 121)]
    sizes = [count * size_bytes for count in counts]
    assert verdict_of(counts, sizes=sizes, trains=lambda n: n <= 100) == verdict


def test_loading_data_before_training_is_clean():
    assert verdict_of([min(n, 80) for n in range(1, 201)], trains=lambda n: n > 80) == "clean"


@pytest.mark.parametrize(
    ("verdict", "holder"),
    [
        ("clean", Holder("state", "optimizer.state", "container", purpose=Purpose.MODEL_STATE)),
        ("clean", Holder("window", "window[*]", "container", fullness=0.5)),
        ("leak", Holder("window", "window[*]", "container", fullness=1e-9)),
        ("buildup", Holder("cache", "cache", "container", purpose=Purpose.DECODING_CACHE)),
    ],
)
def test_a_holder_can_explain_growth(verdict, holder):
    assert verdict_of(range(1, 101), holder=holder) == verdict


@pytest.mark.parametrize(
    ("scope", "verdict"),
    [(Scope.LOCAL, "leak"), (Scope.GLOBAL, "buildup"), (Scope.LIBRARY_LOCAL, "clean")],
)
def test_memory_that_is_gone_by_the_exit(scope, verdict):
    trend, now = trend_of(range(1, 101), holder=Holder("kept", "kept[*]", "container", scope))
    trend.live_bytes = 0
    assert judged((trend, now))[0] == verdict


def test_one_growing_block_is_a_leak_unless_the_inputs_grow_too():
    def block(factor, **facts):
        return trend_of([0] * 100, sizes=[factor * n for n in range(1, 101)], **facts)

    holder = Holder("ids", "ids", "container")
    joined = block(8, concatenates=True, operands=frozenset({"ids"}), holder=holder)
    assert judged(joined)[0] == judged(joined, block(8, line=2))[0] == "leak"
    assert judged(joined, block(4000, line=2))[0] == judged(block(4000))[0] == "clean"


def test_three_rises_suffice_once_memory_has_run_out():
    assert judged(trend_of([1, 2, 3]), room_bytes=0)[0] == "leak"


def test_a_million_generations_take_bounded_memory():
    floor, timeline, most_rises = Floor(), Timeline(), 0
    for generation in range(1, 1_000_001):
        floor.observe(Moment(generation, generation), generation, 4 * generation)
        most_rises = max(most_rises, len(floor.rises))
        if timeline.is_due(generation):
            bands = [0] + [1] * -(-generation // band_generations(generation))
            timeline.add(generation, 0, bands)
    ramp = judge.sustained_growth(floor, Moment(generation, generation))
    assert (ramp.rises, ramp.first_generation, ramp.bytes_per_generation) == (1_000_000, 1, 4)
    assert most_rises <= 400
    columns = timeline.columns(Sample(generation + 1, 0, 0, 0, [0]))
    assert 128 <= len(columns["generation"]) <= 256
    assert max(map(len, columns["bands"])) <= 33
