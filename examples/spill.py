"""One batch in 20 is too long for the device. Without --spill it ends the job.

treering run --simulate=2GiB --spill=2GiB examples/spill.py
"""

import torch

layers = [layer for _ in range(8) for layer in (torch.nn.Linear(1024, 1024), torch.nn.ReLU())]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.AdamW(model.parameters())

for step in range(45):
    tokens = 60_000 if step % 20 == 19 else 8_000
    model(torch.ones(tokens, 1024, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
