"""Each function has a leaking job meet a signal in its own way."""

import ctypes
import os
import signal
import sys
import threading

import torch
from torch import nn

outputs = []


def train(steps=50):
    model = nn.Linear(64, 1024).to("cuda")
    for _ in range(steps):
        outputs.append(model(torch.empty(256, 64, device="cuda")).detach())


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)
    print("went on", flush=True)


def default():
    train()
    terminate()


def ignored():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    default()


def handled():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
    default()


def handled_later():
    train()
    signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
    train(steps=5)
    terminate()


def chained():
    """As Lightning does: a later handler calls the earlier one, if it can be called."""
    train()
    earlier = signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *args: callable(earlier) and earlier(*args))
    terminate()


def stuck_in_native_code():
    train()
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def sigkill():
    train()
    os.kill(os.getpid(), signal.SIGKILL)


globals()[sys.argv[1]]()
