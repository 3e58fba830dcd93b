"""A server keeps every request's cache of keys and values for ever."""

import random

import torch
import transformers

config = transformers.GPT2Config(n_layer=4, n_head=2, n_embd=32, vocab_size=256, n_positions=512)
model = transformers.GPT2LMHeadModel(config).to("cuda").eval()
rng, caches = random.Random(0), {}


@torch.no_grad()
def handle(request):
    ids, past = torch.ones(2, rng.randint(16, 400), dtype=torch.long, device="cuda"), None
    for _ in range(rng.randint(2, 5)):
        past, ids = model(ids, past_key_values=past).past_key_values, ids[:, :1]
    caches[request] = past


for request in range(20):
    handle(request)
