"""A tracker from a factory remembers all that it is given. Only its closure has the list."""

import torch
from torch import nn


def make_tracker():
    seen = []

    def track(embedding):
        seen.append(embedding)
        return len(seen)

    return track


def main():
    model = nn.Linear(128, 256).to("cuda")
    track = make_tracker()
    with torch.no_grad():
        for _ in range(70):
            track(model(torch.randn(64, 128, device="cuda")))  # site


main()
