"""Describes a matrix of 32-bit words to the tensor memory accelerator (TMA)."""

import ctypes
from ctypes import c_uint32, c_uint64

from treering.gpu_check.probes.driver import Driver

# As in kernels.cu. A tile's row does not divide a page, so pages end inside tiles.
TILE_ROWS, TILE_WORDS = 32, 80
_MAP_BYTES = 128
_UINT32 = 2


def blank() -> "ctypes.Array[c_uint64]":
    """A CUtensorMap, which must be aligned as ctypes would not."""
    room = bytearray(2 * _MAP_BYTES)
    start = ctypes.addressof(ctypes.c_char.from_buffer(room))
    return (c_uint64 * (_MAP_BYTES // 8)).from_buffer(room, -start % _MAP_BYTES)


def of_matrix(cuda: Driver, address: int, rows: int, row_words: int) -> "ctypes.Array[c_uint64]":
    tensor_map = blank()
    # The innermost dimension comes first, and has no stride.
    sizes, strides_bytes = (c_uint64 * 2)(row_words, rows), (c_uint64 * 1)(4 * row_words)
    tile, steps = (c_uint32 * 2)(TILE_WORDS, TILE_ROWS), (c_uint32 * 2)(1, 1)
    interleave = swizzle = l2_promotion = fill = 0
    cuda.call(
        "cuTensorMapEncodeTiled",
        *(tensor_map, _UINT32, len(sizes), address, sizes, strides_bytes, tile, steps),
        *(interleave, swizzle, l2_promotion, fill),
    )
    return tensor_map
