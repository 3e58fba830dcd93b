"""Two epochs of 15 optimizer steps, of 2 batches each, with 30 batches of evaluation after each."""

import sys

import torch
import transformers

LEAKS = "leak" in sys.argv


class KeepsLogits(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        if LEAKS and model.training:
            self.kept_logits.append(outputs.logits.detach())
        return (outputs.loss, outputs) if return_outputs else outputs.loss


def examples(count):
    tokens = torch.zeros(16, dtype=torch.long)
    return [{"input_ids": tokens, "labels": tokens}] * count


config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=32, vocab_size=256, n_positions=16)
arguments = transformers.TrainingArguments(
    "trainer-output",
    per_device_train_batch_size=4,
    per_device_eval_batch_size=4,
    gradient_accumulation_steps=2,
    num_train_epochs=2,
    eval_strategy="epoch",
    save_strategy="no",
    report_to=[],
)
trainer = KeepsLogits(
    transformers.GPT2LMHeadModel(config),
    arguments,
    train_dataset=examples(4 * 2 * 15),
    eval_dataset=examples(4 * 30),
    compute_metrics=lambda predictions: {},
)
trainer.kept_logits = []
trainer.train()
