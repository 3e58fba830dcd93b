"""One long decoding loop, whose cache of keys and values grows until the script ends."""

import torch
import transformers

config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=32, vocab_size=256, n_positions=128)
model = transformers.GPT2LMHeadModel(config).to("cuda").eval()
prompt = torch.ones(2, 8, dtype=torch.long, device="cuda")
with torch.no_grad():
    output = model(prompt)
    for _ in range(60):
        output = model(prompt[:, :1], past_key_values=output.past_key_values)
