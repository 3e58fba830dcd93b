"""Hugging Face models, whose loops and masks go by small tensors on the device."""

import json

import torch
import transformers as hf
from torch.nn import functional

seen = {}
sizes = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}


def on_device(model, config):
    with torch.device("cuda"):
        return model(config).eval()


def generated_shapes(model):
    prompt = torch.ones(4, 16, dtype=torch.long, device="cuda")
    mask = torch.ones_like(prompt)
    mask[0, :5] = 0
    ways = {
        "greedy": {},
        "sampled": {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 0.7},
        "beam": {"num_beams": 4, "num_return_sequences": 2},
        "sampled beam": {"num_beams": 2, "do_sample": True},
        "penalised": {"repetition_penalty": 1.2, "no_repeat_ngram_size": 2, "min_new_tokens": 3},
    }
    common = {"attention_mask": mask, "max_new_tokens": 12, "pad_token_id": 1, "eos_token_id": 0}
    return {name: list(model.generate(prompt, **common, **way).shape) for name, way in ways.items()}


def masks_given_to_attention(model):
    attention, masks = functional.scaled_dot_product_attention, []

    def note_mask(*arguments, attn_mask=None, **keywords):
        masks.append(attn_mask is not None)
        return attention(*arguments, attn_mask=attn_mask, **keywords)

    functional.scaled_dot_product_attention = note_mask
    ids = torch.zeros(1, 16384, dtype=torch.long, device="cuda")
    padded = torch.ones_like(ids)
    padded[0, -1] = 0
    for mask in (torch.ones_like(ids), None, padded):
        model(ids, attention_mask=mask, use_cache=False)
    functional.scaled_dot_product_attention = attention
    return masks


gpt2 = on_device(hf.GPT2LMHeadModel, hf.GPT2Config(n_layer=1))
llama = on_device(hf.LlamaForCausalLM, hf.LlamaConfig(vocab_size=100, **sizes)).bfloat16()
seen["large vocabulary"] = generated_shapes(gpt2)
seen["small vocabulary"] = generated_shapes(llama)
seen["masks"] = masks_given_to_attention(llama)
print(json.dumps(seen))
