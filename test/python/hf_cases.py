"""Tiny models and data for the trainers of transformers, and what a run of one leaves behind."""

import pytest
import torch
import transformers

WORDS = 61
SIZES = {"vocab_size": WORDS, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "max_position_embeddings": 64, "initializer_range": 0.2}
ARGUMENTS = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4}
ARGUMENTS |= {"num_train_epochs": 2, "learning_rate": 0.01, "adam_epsilon": 1e-3}
ARGUMENTS |= {"weight_decay": 0.1, "warmup_steps": 1, "logging_steps": 1, "save_strategy": "no"}
ARGUMENTS |= {"use_cpu": True, "report_to": [], "disable_tqdm": True}
_TIMED = ("runtime", "_per_second", "_time")


def llama(**options):
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES | options))


def bert(kind=transformers.BertForSequenceClassification):
    torch.manual_seed(0)
    dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    return kind(transformers.BertConfig(**SIZES, **dropout, num_labels=3))


def t5():
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=WORDS, dropout_rate=0, decoder_start_token_id=0, **sizes
    )
    return transformers.T5ForConditionalGeneration(config)


def samples(count, labels="tokens", lengths=(3, 9)):
    """`labels` is "tokens", "tags", "class", "target" or None."""
    generator = torch.Generator().manual_seed(count)

    def draw(low, high, *shape):
        return torch.randint(low, high, shape, generator=generator)

    rows = []
    for length in draw(*lengths, count).tolist():
        ids = draw(3, WORDS, length)
        choices = {"tokens": ids, "tags": ids % 3, "class": ids[0] % 3, "target": ids[1:].flip(0)}
        row = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        rows.append(row | ({"labels": choices[labels]} if labels else {}))
    return rows


def collate(rows):
    """Pads to the longest row."""
    return {
        name: torch.nn.utils.rnn.pad_sequence(
            [row[name] for row in rows], batch_first=True, padding_value=-100 * (name == "labels")
        )
        if first.dim()
        else torch.stack([row[name] for row in rows])
        for name, first in rows[0].items()
    }


def collate_to_8(rows):
    """One length makes for few compilations."""
    return {
        name: torch.nn.functional.pad(x, (0, 8 - x.shape[1]), value=-100 * (name == "labels"))
        if x.dim() == 2
        else x
        for name, x in collate(rows).items()
    }


def make(kind, model, folder, arguments=(), **options):
    is_seq2seq = issubclass(kind, transformers.Seq2SeqTrainer)
    of = transformers.Seq2SeqTrainingArguments if is_seq2seq else transformers.TrainingArguments
    options.setdefault("data_collator", collate_to_8)
    return kind(model, of(str(folder), **ARGUMENTS | dict(arguments)), **options)


def logs(trainer):
    return [
        {name: 0 if name.endswith(_TIMED) else x for name, x in entry.items()}
        for entry in trainer.state.log_history
    ]


def assert_same_logs(got, wanted, tolerance=1e-4):
    assert len(got) == len(wanted) > 1
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours == pytest.approx(theirs, rel=tolerance)


def assert_same_run(got, wanted):
    assert_same_logs(logs(got), logs(wanted))
    torch.testing.assert_close(got.model.state_dict(), wanted.model.state_dict(), rtol=0, atol=2e-5)
