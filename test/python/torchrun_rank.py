"""One rank under torchrun. It trains twice on the files of the current folder."""

import json

import safetensors.torch

import autopar

compiled = autopar.load_executable("job.apx")
batches = safetensors.torch.load_file("batches.safetensors")
for _ in range(2):
    with autopar.Trainer(compiled, "weights.safetensors") as trainer:
        outputs = [
            trainer.step(dict(zip(batches, tensors, strict=True)))
            for tensors in zip(*batches.values(), strict=True)
        ]
        trainer.save_weights("after.safetensors")
if trainer.ranks == [0]:
    print("\n".join(json.dumps({"outputs": step}) for step in outputs))
