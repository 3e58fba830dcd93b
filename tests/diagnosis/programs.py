"""Writes small programs that leak or only seem to, from a seed, each with its right answer.

A program is a kind of loop, one habit and a few harmless ones, in some style of writing. The answer
follows from how it was built, and not from running it. Imports no PyTorch.
"""

import ast
import random
import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple


class Habit(NamedTuple):
    """Code around the loop. In `body`, `out` is the step's output and `live` has its graph.

    KEPT is the variable, STEP counts the steps in which the habit is active, and N is a length.
    """

    verdict: str
    set_up: str
    body: str
    outputs_per_step: float | None = None
    """The rate of a leak, if it is exact."""
    cause: str | None = None
    needs_model: bool = False
    is_named: bool = True
    """Whether KEPT is on the path to the memory."""


def leak(set_up, body, outputs_per_step=1, cause="container", **rest):
    return Habit("leak", set_up, body, outputs_per_step, cause, **rest)


def healthy(set_up, body, **rest):
    return Habit("clean", set_up, body, **rest)


LEAKS = {
    "list": leak("KEPT = []", "KEPT.append(out)"),
    "dictionary": leak("KEPT = {}", "KEPT[f'step #{STEP}'] = out"),
    "records": leak("KEPT = []", "KEPT.append({'step': STEP, 'pair': (out, out + 1)})", 2),
    "lists_by_key": leak("KEPT = collections.defaultdict(list)", "KEPT[STEP % 3].append(out)"),
    "set": leak("KEPT = set()", "KEPT.add(out)"),
    "attribute": leak("KEPT = types.SimpleNamespace(seen=[])", "KEPT.seen += [out]"),
    "callbacks": leak("KEPT = []", "KEPT.append(lambda value=out: value.sum())"),
    "unread_queue": leak("KEPT = queue.Queue()", "KEPT.put(out)"),
    "huge_deque": leak("KEPT = collections.deque(maxlen=10**9)", "KEPT.append(out)"),
    "view": leak("KEPT = []", "KEPT.append(out[0])", cause="view"),
    "joined": leak(
        "KEPT = torch.empty(0, WIDTH, device='cuda')",
        "KEPT = torch.cat([KEPT, out])",
        cause="concatenation",
    ),
    "joined_under_another_name": leak(
        "from torch import vstack as grow\nKEPT = None",
        "if STEP == 0:\n    KEPT = out.clone()\nelse:\n    longer = grow((KEPT, out))\n"
        "    KEPT = longer\n    del longer",
        cause="concatenation",
    ),
    "copied_into_a_larger_one": leak(
        "KEPT = {'all': torch.empty(0, WIDTH, device='cuda')}",
        "old = KEPT['all']\nKEPT['all'] = old.new_empty(len(old) + len(out), WIDTH)\n"
        "KEPT['all'][: len(old)] = old\ndel old",
        cause="concatenation",
    ),
    "running_sum": leak(
        "KEPT, scale = 0, torch.ones(1, device='cuda', requires_grad=True)",
        "with torch.enable_grad():\n    KEPT = KEPT + (out * scale).sum()",
        cause="autograd_graph",
    ),
    "memoised": leak(
        "@functools.cache\ndef KEPT(tensor):\n    return tensor.shape",
        "KEPT(out)",
        cause="cache",
    ),
    "exceptions": leak(
        "KEPT = []\ndef check(value):\n    raise ValueError('rejected')",
        "try:\n    check(out)\nexcept ValueError as error:\n    KEPT.append(error)",
        None,
        "traceback",
    ),
    "cycle": leak(
        "gc.disable()",
        "node = {'value': out}\nnode['self'] = node",
        cause="reference_cycle",
        is_named=False,
    ),
    "every_few_steps": leak("KEPT = []", "if STEP % 7 == 3:\n    KEPT.append(out)", 1 / 7),
    "at_random": leak("KEPT = []", "if rng.random() < 0.5:\n    KEPT.append(out)", None),
    "cleared_once": leak("KEPT = []", "if STEP == N:\n    KEPT.clear()\nKEPT.append(out)"),
    "mostly_cleared": leak(
        "KEPT = []", "KEPT.append(out)\nif STEP % 10 == 9:\n    del KEPT[-8:]", 0.2
    ),
    "some_requests_never_end": leak(
        "KEPT = {}", "KEPT[STEP] = out\nif STEP % 4:\n    KEPT.pop(STEP - 5, None)", 1 / 4
    ),
    "weights": leak(
        "KEPT = []", "KEPT.append(copy.deepcopy(model.state_dict()))", None, needs_model=True
    ),
    "replaced_parameter": leak(
        "point = torch.nn.Parameter(torch.zeros(ROWS, WIDTH, device='cuda'))\n"
        "KEPT = torch.optim.SGD([point], lr=0.1, momentum=0.9)",
        "point.grad = torch.ones_like(point)\nKEPT.step()\npoint.grad = None\n"
        "point = torch.nn.Parameter(point.detach() + 1)\nKEPT.param_groups[0]['params'] = [point]",
        None,
        needs_model=True,
    ),
}
HEALTHY = {
    "nothing": healthy("", "pass"),
    "last_output": healthy("KEPT = None", "KEPT = out"),
    "host_copies": healthy("KEPT = []", "KEPT.append(out[0, :4].cpu())"),
    "deque": healthy("KEPT = collections.deque(maxlen=N)", "KEPT.append(out)"),
    "deque_never_full": healthy("KEPT = collections.deque(maxlen=500)", "KEPT.append(out)"),
    "trimmed_list": healthy("KEPT = []", "KEPT.append(out)\nKEPT = KEPT[-N:]"),
    "ring": healthy(
        "KEPT = []", "if len(KEPT) < 2 * N:\n    KEPT.append(out)\nelse:\n    KEPT[STEP % N] = out"
    ),
    "slots": healthy("KEPT = {}", "KEPT[STEP % (2 * N)] = out"),
    "first_few": healthy("KEPT = []", "if STEP < 2 * N:\n    KEPT.append(out)"),
    "flushed": healthy("KEPT = []", "KEPT.append(out)\nif len(KEPT) == 16:\n    KEPT.clear()"),
    "episodes": healthy(
        "KEPT, length = [], 9",
        "KEPT.append(out)\nif len(KEPT) >= length:\n    KEPT, length = [], rng.randint(4, 20)",
    ),
    "requests_in_flight": healthy(
        "KEPT = {}",
        "KEPT[STEP] = STEP + rng.expovariate(1 / 8), out\n"
        "KEPT = {key: entry for key, entry in KEPT.items() if entry[0] > STEP}",
    ),
    "memo_of_shapes": healthy(
        "KEPT = {}",
        "size = rng.randrange(N)\nif size not in KEPT:\n"
        "    KEPT[size] = torch.ones(8 + size, WIDTH, device='cuda')",
    ),
    "small_lru_cache": healthy(
        "@functools.lru_cache(maxsize=N)\ndef KEPT(tensor):\n    return tensor + 1", "KEPT(out)"
    ),
    "best_so_far": healthy(
        "KEPT = []", "KEPT.append((rng.random(), STEP, out))\nKEPT = sorted(KEPT)[:5]"
    ),
    "joined_window": healthy(
        "KEPT = torch.empty(0, WIDTH, device='cuda')",
        "KEPT = torch.cat([KEPT[-N * ROWS :], out])",
    ),
    "average": healthy("KEPT = 0", "KEPT = 0.9 * KEPT + 0.1 * out.mean(0)"),
    "late_table": healthy(
        "", "if STEP == N:\n    KEPT = [torch.empty_like(out) for _ in range(40)]"
    ),
    "doubling_buffer": healthy(
        "KEPT = torch.empty(WIDTH, device='cuda')",
        "if STEP in (1, 2, 4, 8, 16):\n    KEPT = torch.cat([KEPT, KEPT])",
    ),
    "ever_longer_input": healthy(
        "KEPT = torch.zeros(1, WIDTH, device='cuda')",
        "longer = torch.randn(8 + STEP, WIDTH, device='cuda')\n"
        "KEPT = (longer + KEPT.mean(0)).relu()",
    ),
    "collected_cycle": healthy(
        "",
        "node = [out]\nnode.append(node)\ndel node\nif STEP % 8 == 0:\n    gc.collect(1)",
    ),
}
HABITS = LEAKS | HEALTHY
# Those that cannot be confused with a leak on the same line.
HARMLESS = ["last_output", "host_copies", "average", "late_table", "doubling_buffer"]


class Loop(NamedTuple):
    """`work` computes `out` from `x`."""

    set_up: str
    work: str
    header: str = "for step in range(STEPS):"
    has_model: bool = True


_MODEL = "model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, WIDTH)).to('cuda')\n"
_OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)"
_TRAINING = (
    "out = model(x)\noptimizer.zero_grad()\nout.mean().backward()\noptimizer.step()\n"
    "out = out.detach()"
)
LOOPS = {
    "training": Loop(_MODEL + _OPTIMIZER, _TRAINING),
    "loader": Loop(
        _MODEL + _OPTIMIZER,
        _TRAINING,
        "for step, _ in enumerate(torch.utils.data.DataLoader(range(STEPS))):",
    ),
    "inference": Loop(_MODEL, "with torch.no_grad():\n    out = model(x)"),
    "new_module": Loop(
        "",
        "with torch.no_grad():\n    out = nn.Linear(16, WIDTH).to('cuda')(x)",
        has_model=False,
    ),
    "plain_tensors": Loop(
        "weight = torch.randn(16, WIDTH, device='cuda')", "out = x @ weight", has_model=False
    ),
    "plain_layers": Loop(
        "weights = [torch.randn(16, 16, device='cuda') / 4 for _ in range(DEPTH)]\n"
        "head = torch.randn(16, WIDTH, device='cuda')",
        "for weight in weights:\n    x = x @ weight\nout = x @ head",
        has_model=False,
    ),
}
_IMPORTS = (
    "import collections, copy, functools, gc, queue, random, threading, types\n"
    "import torch\nfrom torch import nn\n"
)


@dataclass(frozen=True)
class Program:
    loop: str
    habit: str
    name: str = "kept"
    steps: int = 100
    """In which the habit is active."""
    start: int = 0
    """Steps before those."""
    warm_up: int = 0
    """Steps in which the batch grows to its size."""
    rows: int = 32
    width: int = 256
    length: int = 20
    depth: int = 4
    varies: bool = False
    """Whether each batch has a random size."""
    place: str = "module"
    """Or "function", or "thread"."""
    has_helper: bool = False
    is_wrapped: bool = False
    """Whether every argument is on a line of its own."""
    harmless: tuple[str, ...] = field(default=())
    seed: int = 0

    @property
    def answer(self):
        return HABITS[self.habit]

    @property
    def bytes_per_step(self):
        """None if it is not exact."""
        outputs = self.answer.outputs_per_step
        return None if outputs is None or self.varies else outputs * self.rows * self.width * 4

    def _fill(self, text, name):
        constants = {
            "KEPT": name,
            "STEPS": self.start + self.steps,
            "STEP": f"(step - {self.start})",
            "ROWS": self.rows,
            "WIDTH": self.width,
            "DEPTH": self.depth,
        }
        for word, value in constants.items():
            text = text.replace(word, str(value))
        return text

    def _job(self):
        loop = LOOPS[self.loop]
        habits = [(self.answer, self.name)]
        habits += [(HABITS[each], f"{each}_{n}") for n, each in enumerate(self.harmless)]
        rows = "rng.randint(ROWS // 2, ROWS)" if self.varies else "ROWS"
        if self.warm_up:
            rows = f"min({rows}, 2 + step * ROWS // {self.warm_up})"
        set_up = [f"rng, N = random.Random({self.seed}), {self.length}", loop.set_up]
        set_up += [self._fill(habit.set_up, name) for habit, name in habits]
        work = loop.work
        if self.has_helper:
            set_up.append(f"def work(x):\n{_indent(work)}\n    return out")
            work = "out = work(x)"
        active = "\n".join(self._fill(habit.body, name) for habit, name in habits)
        body = f"x = torch.randn({rows}, 16, device='cuda')\n{work}\n"
        body += f"if step >= {self.start}:\n{_indent(active)}" if self.start else active
        return self._fill("\n".join([*set_up, loop.header, _indent(body)]), self.name)

    def source(self):
        job = self._job()
        if self.place != "module":
            job = f"def main():\n{_indent(job)}\n"
            job += {
                "function": "main()",
                "thread": "worker = threading.Thread(target=main)\nworker.start()\nworker.join()",
            }[self.place]
        text = ast.unparse(ast.parse(_IMPORTS + job)) + "\n"
        return _wrapped(text) if self.is_wrapped else text


def _indent(text):
    return textwrap.indent(text, "    ")


def _wrapped(text):
    return text.replace("(", "(  # opens\n").replace("{(  # opens\n", "{(")


def generate(seed):
    """Half of the programs leak."""
    rng = random.Random(seed)
    habit = rng.choice(sorted(rng.choice((LEAKS, HEALTHY))))
    loops = [name for name in LOOPS if LOOPS[name].has_model or not HABITS[habit].needs_model]
    return Program(
        loop=rng.choice(loops),
        habit=habit,
        name=rng.choice(("kept", "state", "cache", "history", "cat", "größe")),
        steps=rng.randint(90, 160),
        start=rng.choice((0, 0, 5, rng.randint(30, 300))),
        warm_up=rng.choice((0, 0, rng.randint(5, 50))),
        rows=rng.choice((8, 64, 512)),
        width=rng.choice((16, 256, 2048)),
        length=rng.randint(8, 24),
        depth=rng.choice((2, 6, 24)),
        varies=rng.random() < 0.25,
        place=rng.choice(("module", "module", "function", "function", "thread")),
        has_helper=rng.random() < 0.3,
        is_wrapped=rng.random() < 0.3,
        harmless=tuple(rng.sample(HARMLESS, rng.randint(0, 2))),
        seed=seed,
    )


def mistakes(program, report, stderr):
    """The names of what the report gets wrong."""
    answer, found = program.answer, []
    if report["verdict"] != answer.verdict:
        return ["verdict"]
    if report["generations"] != program.start + program.steps:
        found.append("steps")
    if answer.verdict == "clean":
        return found + ["warning"] * ("Possible leak" in stderr)
    finding, rate = report["findings"][0], program.bytes_per_step
    if answer.is_named and program.name not in finding["holder"]:
        found.append("holder")
    if finding["cause"] != answer.cause:
        found.append("cause")
    if rate is not None and abs(finding["bytes_per_generation"] / rate - 1) > 0.05:
        found.append("rate")
    return found
