"""Trains a small Llama in each way that the arguments name, as scripts written for torchrun do.

Each runs in a fork of this process, to share the imports, and prints one line of JSON.
"""

import json
import os
import sys
import tempfile
import traceback

import accelerate
import lightning
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, parallel
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

SIZE, LOCAL_SIZE = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
STEPS = 3
TOKENS = torch.arange(32)
DATA = [{"input_ids": TOKENS, "labels": TOKENS}] * (2 * STEPS * SIZE)


def llama():
    sizes = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 512}
    config = LlamaConfig(num_hidden_layers=2, num_attention_heads=8, use_cache=False, **sizes)
    return LlamaForCausalLM(config)


def parameter_count():
    with torch.device("meta"):
        return llama().num_parameters()


def join(backend="nccl"):
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(backend)


def summary(model, steps=STEPS):
    """The fraction of the parameters that this rank holds."""
    own = [p.to_local() if isinstance(p, DTensor) else p for p in model.parameters()]
    assert all(tensor.is_cuda for tensor in own)
    return {"share": sum(tensor.numel() for tensor in own) / parameter_count(), "steps": steps}


def train(model, optimizer=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), foreach=False)
    tokens = TOKENS.cuda()[None]
    for _ in range(STEPS):
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return summary(model)


def ddp():
    join()
    return train(torch.nn.parallel.DistributedDataParallel(llama().cuda()))


def ddp_on_gloo():
    join("gloo")
    return train(torch.nn.parallel.DistributedDataParallel(llama().cuda()))


def ddp_with_unused_parameters_and_zero():
    join()
    model = torch.nn.parallel.DistributedDataParallel(llama().cuda(), find_unused_parameters=True)
    return train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW))


def fsdp1():
    join()
    model = fsdp.FullyShardedDataParallel(
        llama(),
        auto_wrap_policy=ModuleWrapPolicy([LlamaDecoderLayer]),
        device_id=torch.cuda.current_device(),
        sync_module_states=True,
    )
    result = train(model)
    assert model.state_dict()["lm_head.weight"].shape == (512, 256)
    return result


def shard(model, mesh=None):
    for part in (*model.model.layers, model):
        fsdp.fully_shard(part, mesh=mesh)
    return model


def fsdp2_with_a_checkpoint():
    join("cpu:gloo,cuda:nccl")
    model = shard(llama().cuda())
    result = train(model)
    checkpoint.save(model.state_dict(), checkpoint_id="checkpoint")
    return result


def tensor_parallel_inside_fsdp2():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    mesh = init_device_mesh("cuda", (SIZE // 2, 2), mesh_dim_names=("data", "tensor"))
    model = llama().cuda()
    plan = {
        **{f"self_attn.{name}_proj": parallel.ColwiseParallel() for name in "qkv"},
        **{f"mlp.{name}_proj": parallel.ColwiseParallel() for name in ("gate", "up")},
        **{name: parallel.RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")},
    }
    for layer in model.model.layers:
        parallel.parallelize_module(layer, mesh["tensor"], plan)
    return train(shard(model, mesh["data"]))


def trainer(**options):
    arguments = TrainingArguments(
        tempfile.mkdtemp(dir="."),
        per_device_train_batch_size=2,
        num_train_epochs=1,
        logging_steps=1,
        eval_strategy="epoch",
        prediction_loss_only=True,
        bf16=True,
        disable_tqdm=True,
        **options,
    )
    running = Trainer(llama(), arguments, train_dataset=DATA, eval_dataset=DATA)
    steps = running.train().global_step
    for module in running.model.modules():
        if isinstance(module, fsdp.FSDPModule):
            module.reshard()  # An evaluation leaves the root's parameters gathered.
    return summary(running.model, steps)


def trainer_with_fsdp():
    return trainer(fsdp=True)


def accelerator():
    running = accelerate.Accelerator(mixed_precision="bf16")
    model = llama()
    loader = torch.utils.data.DataLoader(DATA, batch_size=2, shuffle=True)
    model, optimizer, loader = running.prepare(model, torch.optim.AdamW(model.parameters()), loader)
    rows = 0
    for batch in loader:
        running.backward(model(**batch).loss)
        optimizer.step()
        optimizer.zero_grad()
        rows += len(running.gather_for_metrics(batch["labels"]))
    running.wait_for_everyone()
    assert rows == len(DATA)
    return summary(model, len(loader))


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = llama()

    def training_step(self, batch):
        loss = self.model(**batch).loss
        self.log("loss", loss, sync_dist=True)
        return loss

    def on_train_end(self):
        self.result = summary(self, self.global_step)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def lightning_ddp(strategy="ddp"):
    module = Module()
    machines = {"devices": LOCAL_SIZE, "num_nodes": SIZE // LOCAL_SIZE}
    running = lightning.Trainer(
        max_epochs=1, strategy=strategy, enable_progress_bar=False, **machines
    )
    running.fit(module, torch.utils.data.DataLoader(DATA, batch_size=2))
    if running.is_global_zero:
        saved = torch.load(running.checkpoint_callback.best_model_path, "cpu")
        states = saved["optimizer_states"][0]["state"].values()
        assert sum(state["exp_avg"].numel() for state in states) == parameter_count()
    return module.result


def lightning_fsdp():
    return lightning_ddp("fsdp")


for attempt, name in enumerate(sys.argv[1:]):
    if os.fork() == 0:
        # Real ranks meet through torchrun's store, under keys that this makes new.
        dist.distributed_c10d._world.group_count = 100 * attempt
        try:
            result = globals()[name]()
            torch.cuda.synchronize()
        except BaseException:
            result = {"error": traceback.format_exc()}
        print("\n" + json.dumps({"name": name, **result}), flush=True)
        os._exit(0)
    os.wait()
