"""Which parts of PyTorch allocate at a site, from the native functions on its stacks."""

from collections.abc import Sequence

from treering.diagnosis.facts.run import Maker

# Parts of mangled names.
_FUNCTIONS = {
    "2at4_ops3cat": Maker.CONCATENATION,
    "14structured_cat": Maker.CONCATENATION,
    "8autocast11cached_cast": Maker.AUTOCAST,
    "CUDABlas": Maker.BLAS_WORKSPACE,
}


def makers_among(functions: Sequence[str]) -> frozenset[Maker]:
    return frozenset(
        maker for part, maker in _FUNCTIONS.items() if any(part in name for name in functions)
    )
