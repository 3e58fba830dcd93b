"""A logging thread takes images off a queue, and keeps them in a list to write at the end."""

import queue
import threading

import torch
from torch import nn


def write_images(inbox):
    pending = []
    while (image := inbox.get()) is not None:
        pending.append(image)
        inbox.task_done()


inbox = queue.Queue()
writer = threading.Thread(target=write_images, args=(inbox,), name="writer")
writer.start()
generator = nn.Linear(64, 4096).to("cuda")
with torch.no_grad():
    for _ in range(80):
        inbox.put(generator(torch.randn(16, 64, device="cuda")))  # site
        inbox.join()
inbox.put(None)
writer.join()
