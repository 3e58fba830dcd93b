"""Calls the simulator's NCCL directly, from forked ranks, in ways that PyTorch makes hard to reach.

`without_pytorch.py SCENARIO` prints what rank 0 returns, as JSON.
"""

import contextlib
import ctypes
import json
import os
import random
import sys
import time
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p

INT64, SUM = 4, 0
cuda = ctypes.CDLL(None)
cuda.ncclGetLastError.restype = ctypes.c_char_p


class Id(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char * 128),)


class Refused(Exception):
    pass


def check(status):
    if status:
        raise Refused(f"{status}: {cuda.ncclGetLastError(None).decode()}")


def start(size, device_of=lambda rank: rank):
    """Returns in every rank, with its number and two communicators."""
    ids = Id(), Id()
    for each in ids:
        check(cuda.ncclGetUniqueId(byref(each)))
    rank = next((rank for rank in range(1, size) if os.fork() == 0), 0)
    if rank:
        os.close(1)
    check(cuda.cudaSetDevice(device_of(rank)))
    comms = c_void_p(), c_void_p()
    for comm, each in zip(comms, ids, strict=True):
        check(cuda.ncclCommInitRank(byref(comm), size, each, rank))
    return rank, *comms


def on_device(*values):
    address = c_void_p()
    check(cuda.cudaMalloc(byref(address), c_size_t(8 * len(values))))
    check(cuda.cudaMemcpy(address, (c_int64 * len(values))(*values), c_size_t(8 * len(values)), 1))
    return address


def read(address, comm):
    value, failure = c_int64(), c_int()
    check(cuda.cudaDeviceSynchronize())
    check(cuda.cudaMemcpy(byref(value), address, c_size_t(8), 2))
    check(cuda.ncclCommGetAsyncError(comm, byref(failure)) or failure.value)
    return value.value


def all_reduce(address, comm, count=1, stream=None):
    check(cuda.ncclAllReduce(address, address, c_size_t(count), INT64, SUM, comm, stream))


def many_in_flight():
    """Two communicators on two streams, more work than the queues hold, and ranks that drift."""
    rank, *comms = start(4)
    streams = c_void_p(), c_void_p()
    for stream in streams:
        check(cuda.cudaStreamCreateWithFlags(byref(stream), 1))
    values = [on_device(index * (rank + 1)) for index in range(400)]
    check(cuda.cudaDeviceSynchronize())
    shared, own = random.Random(0), random.Random(rank)
    for value in values:
        lane = shared.randrange(2)
        all_reduce(value, comms[lane], stream=streams[lane])
        if own.random() < 0.03:
            check(cuda.cudaStreamSynchronize(own.choice(streams)))
        if own.random() < 0.02:
            time.sleep(0.01)
    return [read(value, comms[0]) for value in values]


def a_peer_never_synchronises():
    """It learns that rank 0 has its answer only by the pipe."""
    reading, writing = os.pipe()
    rank, comm, _ = start(2)
    value = on_device(rank + 1)
    all_reduce(value, comm)
    all_reduce(value, comm)
    if rank:
        return os.read(reading, 1) and None
    total = read(value, comm)
    os.write(writing, b".")
    return total


def a_peer_exits_with_work_queued():
    rank, comm, _ = start(2)
    value = on_device(rank + 1)
    all_reduce(value, comm)
    if rank == 0:
        os.wait()
        return read(value, comm)


def a_peer_dies():
    rank, comm, _ = start(2)
    if rank:
        os._exit(1)
    value = on_device(1)
    all_reduce(value, comm)
    return read(value, comm)


def ranks_disagree():
    rank, comm, _ = start(2)
    value = on_device(1, 2)
    all_reduce(value, comm, count=1 + rank)
    return read(value, comm)


def ranks_share_a_device():
    start(2, device_of=lambda _: 0)


def no_room_for_buffers():
    _, comm, _ = start(2)
    free_bytes, total_bytes, hoard = c_size_t(), c_size_t(), c_void_p()
    value = on_device(1)
    check(cuda.cudaMemGetInfo(byref(free_bytes), byref(total_bytes)))
    check(cuda.cudaMalloc(byref(hoard), c_size_t(free_bytes.value - (100 << 20))))
    all_reduce(value, comm)


def a_buffer_is_not_mapped():
    _, comm, _ = start(1)
    value = on_device(1)
    check(cuda.cudaFree(value))
    all_reduce(value, comm)
    return cuda.cudaDeviceSynchronize()


def one_process_drives_every_device():
    comms, values = (c_void_p * 3)(), []
    check(cuda.ncclCommInitAll(comms, 3, None))
    check(cuda.ncclGroupStart())
    for device in range(3):
        check(cuda.cudaSetDevice(device))
        values.append(on_device(10**device))
        all_reduce(values[-1], c_void_p(comms[device]))
    check(cuda.ncclGroupEnd())
    return read(values[-1], c_void_p(comms[2]))


def buffers_mib():
    """Of a new communicator, after an all-reduce and then an all-to-all, among absent ranks."""
    cuda.treering_sim_nccl_peak_bytes.restype = ctypes.c_uint64
    size, comm = int(os.environ["TREERING_SIM_RANKS"]), c_void_p()
    check(cuda.ncclCommInitRank(byref(comm), size, Id(), 0))
    value = on_device(*[1] * size)
    all_reduce(value, comm)
    reducing_bytes = cuda.treering_sim_nccl_peak_bytes()
    check(cuda.ncclAlltoAll(value, value, c_size_t(1), INT64, comm, None))
    return [reducing_bytes >> 20, (cuda.treering_sim_nccl_peak_bytes() - reducing_bytes) >> 20]


try:
    answer = globals()[sys.argv[1]]()
except Refused as error:
    answer = str(error)
with contextlib.suppress(OSError):
    os.write(1, json.dumps(answer).encode())
