"""A rollout engine and a trainer take turns on a device that cannot hold both.

treering run --simulate=8GiB examples/pause.py
"""

import torch

import treering

GIB = 1 << 30

with treering.tag("weights"):
    policy = torch.nn.Linear(4096, 4096, device="cuda")
with treering.tag("kv"):
    cache = torch.zeros(6 * GIB, dtype=torch.uint8, device="cuda")

for turn in range(3):
    with torch.no_grad():
        rollouts = policy(torch.ones(64, 4096, device="cuda"))

    treering.pause("weights")  # saved in pinned host memory
    treering.pause("kv", keep=False)  # dropped
    print(f"turn {turn}: {torch.cuda.mem_get_info()[0] / GIB:.1f} GiB is free for training")
    activations = torch.zeros(7 * GIB, dtype=torch.uint8, device="cuda")
    del activations

    treering.resume()
    cache.zero_()
    treering.step()
