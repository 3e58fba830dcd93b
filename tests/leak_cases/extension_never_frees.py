"""A binding takes scratch memory from PyTorch's allocator for each call and never gives it back."""

import torch
from torch import nn

model = nn.Linear(256, 256).to("cuda")
with torch.no_grad():
    for _ in range(60):
        output = model(torch.randn(64, 256, device="cuda"))
        scratch = torch.cuda.caching_allocator_alloc(300_000)  # site
