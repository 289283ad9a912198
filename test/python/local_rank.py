"""One process of test_local_batches.py."""

import sys

import torch

import autopar
from rank_support import refusal

LENGTHS = [3, 9, 4, 7, 2, 5, 12, 6, 8, 3]
MESHES = (None, "sep=2", "dp=1,tp=2", "dp=2,tp=1")


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(11, 4), torch.nn.Linear(4, 11)
        self.hidden = torch.nn.Linear(4, 4)

    def forward(self, ids, labels):
        logits = self.head(self.hidden(self.embed(ids)).tanh())
        self.last = logits.detach()
        return {"loss": torch.nn.functional.cross_entropy(logits.mT, labels), "logits": logits}


def make():
    torch.manual_seed(0)
    model = Tagger().double()
    return model, torch.optim.Adam(model.parameters(), 0.05)


def collate(samples):
    rows = [torch.arange(n, n + LENGTHS[n]) % 11 for n in samples]
    pad = torch.nn.utils.rnn.pad_sequence
    return {"ids": pad(rows, True), "labels": pad([(x + 1) % 11 for x in rows], True, -100)}


def main(folder):
    report = {}
    for mesh in MESHES:
        model, optimizer = make()
        options = {"batches": "local", "pad": {"ids": 0, "labels": -100}}
        with autopar.parallelize(model, optimizer, {"mesh": mesh}, **options) as trainer:
            place = trainer.data_rank, trainer.data_size
            sampler = torch.utils.data.DistributedSampler(LENGTHS, place[1], place[0], False)
            loader = torch.utils.data.DataLoader(
                range(len(LENGTHS)), 4 // place[1], sampler=sampler, collate_fn=collate
            )
            losses = [result["loss"] for result in trainer.steps(loader)]
            errors = [refusal(model.head.bias.norm)]
            trainer.sync()
            if trainer.ranks == [0]:
                model(**collate([0]))
            own = collate([0, 1, 2][:: place[1]] if place[0] == 0 else [1])
            logits = trainer.evaluate(own, outputs=["logits"])["logits"]
            errors.append(refusal(trainer.step, own if trainer.ranks == [0] else None))
        report[mesh] = place, losses, model.state_dict(), logits, errors

    # Padding follows the rounded shares, which are 1 row and 3 of a batch of 4.
    model, optimizer = make()
    strategy = {"shares": {"dp": [312.5, 989]}}
    with autopar.parallelize(model, optimizer, strategy, **options) as trainer:
        parts = [[[0], [4], [8]], [[1, 2, 3], [5, 6, 7], [9]]][trainer.data_rank]
        losses = [result["loss"] for result in trainer.steps(map(collate, parts))]
        rows = {shapes["ids"][0] for shapes in trainer.shapes}
        own = collate([[0, 2], [1]][trainer.data_rank])
        logits = trainer.evaluate(own, outputs=["logits"])["logits"]
    report["shares"] = losses, model.state_dict(), rows, logits

    # The plain trainer takes the shapes of the global batch.
    model, _ = make()
    compiled = autopar.compile(autopar.from_torch(model, collate([2, 1, 0, 1])), {"mesh": "dp=2"})
    with autopar.Trainer(compiled, model.state_dict(), batches="local") as trainer:
        report["plain"] = trainer.evaluate(collate([[2, 1], [0, 1]][trainer.data_rank]))["loss"]
        report["uneven"] = refusal(trainer.evaluate, collate([trainer.data_rank] * 2))
        torch.save(report, f"{folder}/rank-{trainer.ranks[0]}.pt")


if __name__ == "__main__":
    main(sys.argv[1])
