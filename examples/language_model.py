"""Trains a language model the size of GPT-2 on random tokens, for a million steps."""

import argparse

import torch
from torch import nn

VOCABULARY, WIDTH = 50_304, 768


class LanguageModel(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(tokens[:, :-1])
        causal = nn.Transformer.generate_square_subsequent_mask(hidden.shape[1], tokens.device)
        for block in self.blocks:
            hidden = block(hidden, causal, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), tokens[:, 1:].flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--layers", type=int, default=12)
    options = parser.parse_args()
    with torch.device("cuda"):
        model = LanguageModel(options.layers)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(1_000_000):
        tokens = torch.randint(VOCABULARY, (options.batch, options.length + 1), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
