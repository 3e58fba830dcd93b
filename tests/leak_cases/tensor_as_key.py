"""A memo is keyed by the input tensor. Tensors hash by identity, so it never hits."""

import torch
from torch import nn

encoder = nn.Linear(256, 512).to("cuda").requires_grad_(False)
encoded = {}

for _step in range(60):
    prompt = torch.ones(128, 256, device="cuda")
    if prompt not in encoded:
        encoded[prompt] = encoder(prompt)  # site
