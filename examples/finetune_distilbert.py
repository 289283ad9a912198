"""Fine-tunes DistilBERT on two ranks to tell praise from complaint."""

import torch
import transformers

from finetuning import finetune, parse_options

MODEL = "distilbert/distilbert-base-uncased"
BATCH_SIZE, LENGTH = 8, 16
# PyTorch draws other dropout masks, so the losses could not be compared with it on.
NO_DROPOUT = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}

SUBJECTS = ["The film", "Our dinner", "This novel", "The hotel by the station", "Her new album"]
VERDICTS = [
    ["was a waste of time", "bored us all", "was dreadful", "fell flat", "is best avoided"],
    ["was a delight", "moved me deeply", "was superb", "deserves every prize", "made my week"],
]


def pick(choices):
    return choices[torch.randint(len(choices), ())]


def main():
    options = parse_options(__doc__)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, **NO_DROPOUT)

    def make_batch():
        labels = torch.randint(len(VERDICTS), (BATCH_SIZE,))
        texts = [f"{pick(SUBJECTS)} {pick(VERDICTS[label])}." for label in labels]
        batch = tokenizer(texts, padding="max_length", max_length=LENGTH, return_tensors="pt")
        batch["labels"] = labels
        return batch

    finetune(model.train(), make_batch, 5e-5, options)


if __name__ == "__main__":
    main()
