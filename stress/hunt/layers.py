"""A stack of like layers, and the order in which its passes allocate and free."""

from hunt.phase import Run
from hunt.script import Block

_OPERATIONS = 5
_LOSS_BYTES = 4


class Layers:
    """Each operation makes an output, and some need a workspace while they do."""

    def __init__(self, run: Run, layer_bytes: float) -> None:
        self._run = run
        self._outputs = run.sizes(_OPERATIONS, layer_bytes)
        self._workspaces = [
            run.size(layer_bytes / _OPERATIONS) * (run.rng.random() < 0.4) for _ in self._outputs
        ]
        # Attention's scores grow with the square of the length.
        self._powers = [2 if run.rng.random() < 0.15 else 1 for _ in self._outputs]

    def _output(self, operation: int, length: float, stream: int) -> Block:
        run = self._run
        output = run.allocate(self._outputs[operation] * length ** self._powers[operation], stream)
        if self._workspaces[operation]:
            run.touch(self._workspaces[operation] * length, stream)
        return output

    def forward(self, length: float, stream: int = 0) -> list[Block]:
        """One layer. Returns what its backward pass needs."""
        saved = [self._output(operation, length, stream) for operation in range(_OPERATIONS)]
        self._run.end_layer(stream)
        return saved

    def infer(self, length: float, residual: Block, stream: int = 0) -> Block:
        """One layer, which saves nothing. Frees its input, and returns its output."""
        script = self._run.script
        previous = self._output(0, length, stream)
        for operation in range(1, _OPERATIONS):
            output = self._output(operation, length, stream)
            script.free(previous)
            previous = output
        self._run.end_layer(stream)
        script.free(residual)
        return previous

    def infer_all(self, length: float, stream: int = 0) -> Block:
        state = self._output(0, length, stream)
        for _ in range(self._run.phase.width):
            state = self.infer(length, state, stream)
        return state

    def checkpointed_forward(self, length: float) -> list[Block]:
        """Under recomputation, only the layer's output is saved."""
        saved = self.forward(length)
        if self._run.phase.recompute:
            self._run.script.free_all(saved[:-1])
            return saved[-1:]
        return saved

    def loss(self) -> Block:
        return self._run.allocate(_LOSS_BYTES)

    def backward(self, length: float, saved: list[Block], gradient: Block) -> Block:
        """One layer. Frees what it is given, and returns the gradient of its input."""
        script = self._run.script
        checkpoint = saved if self._run.phase.recompute else []
        needed = self.forward(length) if checkpoint else saved
        for operation in reversed(range(_OPERATIONS)):
            earlier = self._output(operation, length, 0)
            script.free_all((gradient, needed[operation]))
            gradient = earlier
        script.free_all(checkpoint)
        return gradient
