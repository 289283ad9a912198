"""`autopar.hf.Trainer` against the `Trainer` of transformers."""

import dataclasses
import json
import sys
from pathlib import Path

import numpy
import peft
import pytest
import torch
import transformers

import autopar
import autopar.hf
from autopar.hf import arguments
from hf_cases import (
    assert_same_logs,
    assert_same_run,
    bert,
    collate,
    llama,
    logs,
    make,
    samples,
    t5,
)
from test_launchers import PAIR, find_free_port, needs_gloo, needs_mpi, run_at_once

STOCK, OURS = transformers.Trainer, autopar.hf.Trainer
DP = {"mesh": "dp=2"}


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOPAR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def pair(tmp_path):
    def make_pair(model, settings=(), kinds=(OURS, STOCK), strategy=DP, fresh=None, **options):
        """`fresh(model)` gives the options that the two trainers must not share."""
        trainers = []
        for number, kind in enumerate(kinds):
            own = model()
            more = options | (fresh(own) if fresh else {})
            trainers.append(make(kind, own, tmp_path / str(number), settings, **more))
        trainers[0].strategy = strategy
        return trainers

    return make_pair


def train(trainers, **options):
    for trainer in trainers:
        trainer.train(**options)
    assert_same_run(*trainers)
    return trainers


def assert_same_predictions(trainers, data):
    got, wanted = (trainer.predict(data) for trainer in trainers)
    torch.testing.assert_close(got.predictions, wanted.predictions, rtol=1e-4, atol=1e-4)
    numpy.testing.assert_equal(got.label_ids, wanted.label_ids)
    assert got.metrics.keys() == wanted.metrics.keys()
    if wanted.label_ids is not None:
        assert got.metrics["test_loss"] == pytest.approx(wanted.metrics["test_loss"], rel=1e-4)


def accuracy(prediction):
    return {"accuracy": (prediction.predictions == prediction.label_ids).mean()}


class Norms(transformers.TrainerCallback):
    def __init__(self):
        self.seen = []

    def on_step_end(self, args, state, control, model, **_):
        self.seen.append(sum(x.norm().item() for x in model.parameters()))


def test_a_language_model_accumulates_tokens_of_any_length_in_few_shapes(pair, capfd):
    trainers = pair(
        llama,
        {"gradient_accumulation_steps": 2, "include_num_input_tokens_seen": True},
        train_dataset=samples(18),
        data_collator=collate,
        fresh=lambda _: {"callbacks": [Norms()]},
    )
    got, wanted = (x.pop_callback(Norms).seen for x in train(trainers))
    assert got == pytest.approx(wanted, rel=1e-5)
    assert 1 <= capfd.readouterr().err.count("importing the model") <= 2


def test_shares_divide_the_batch_that_the_arguments_give(pair):
    strategy = {"mesh": "dp=2", "shares": {"dp": [3, 1]}}
    options = {"train_dataset": samples(8), "data_collator": collate}
    train(pair(llama, {"per_device_train_batch_size": 4}, strategy=strategy, **options))


def test_a_classifier_stops_early_and_ends_with_its_best_weights(pair):
    settings = {"gradient_accumulation_steps": 2, "num_train_epochs": 9, "learning_rate": 0.05}
    settings |= {"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1}
    trainers = pair(
        bert,
        settings | {"load_best_model_at_end": True, "max_grad_norm": 0},
        train_dataset=samples(10, "class"),
        eval_dataset=samples(8, "class"),
        compute_metrics=accuracy,
        preprocess_logits_for_metrics=lambda logits, _: logits.argmax(-1),
        fresh=lambda _: {"callbacks": [transformers.EarlyStoppingCallback(1)]},
    )
    got, wanted = (
        [x.name for x in Path(each.args.output_dir).iterdir()] for each in train(trainers)
    )
    assert got == wanted and len(got) == 1
    assert trainers[0].state.best_global_step < trainers[0].state.global_step < 18
    for trainer in trainers:
        trainer.preprocess_logits_for_metrics = None
    assert_same_predictions(trainers, samples(7, None))


def test_an_encoder_decoder_gives_all_its_outputs_and_generates(pair):
    kinds = autopar.hf.Seq2SeqTrainer, transformers.Seq2SeqTrainer
    settings = {"optim": "adafactor", "generation_max_length": 4, "num_train_epochs": 1}
    trainers = train(pair(t5, settings, kinds, train_dataset=samples(10, "target")))
    assert_same_predictions(trainers, samples(4, "target"))
    for trainer in trainers:
        trainer.args.predict_with_generate = True
    assert_same_predictions(trainers, samples(4, "target"))


def lora():
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    return peft.get_peft_model(llama(), config)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing` is deprecated")
def test_each_trainer_resumes_the_others_adapter(pair, tmp_path):
    settings = {"save_strategy": "steps", "save_steps": 3, "gradient_checkpointing": True}
    whole = train(pair(lora, settings, train_dataset=samples(8)))
    resumed = pair(lora, settings | {"save_strategy": "no"}, train_dataset=samples(8))
    for trainer, other in zip(resumed, "10", strict=True):
        trainer.train(str(tmp_path / other / "checkpoint-3"))
    assert_same_run(*resumed)
    torch.testing.assert_close(resumed[0].model.state_dict(), whole[1].model.state_dict())


def test_a_resumed_run_goes_on_with_the_dropout_masks_and_the_master_weights(tmp_path):
    def run(**options):
        model = llama(attention_dropout=0.5).bfloat16()
        settings = {"save_strategy": "steps", "save_steps": 2}
        trainer = make(OURS, model, tmp_path, settings, train_dataset=samples(8), strategy=DP)
        trainer.train(**options)
        return model.state_dict()

    whole, resumed = run(), run(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


class CountsPadding(STOCK):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        loss = outputs.loss + outputs.logits.square().mean()
        return (loss, outputs) if return_outputs else loss


def test_a_subclass_whose_loss_sees_padding_trains_twice_with_its_own_optimizer(pair):
    def fresh(model):
        return {"optimizers": (torch.optim.SGD(model.model.parameters(), 0.1, momentum=0.9), None)}

    kinds = type("Mixed", (CountsPadding, OURS), {}), CountsPadding
    train(train(pair(llama, (), kinds, fresh=fresh, train_dataset=samples(6))))


def test_label_smoothing_in_bf16(pair):
    settings = {"label_smoothing_factor": 0.3, "bf16": True, "num_train_epochs": 1}
    trainers = pair(llama, settings, train_dataset=samples(8))
    for trainer in trainers:
        trainer.train()
    assert_same_logs(*map(logs, trainers), tolerance=1e-2)


class Interrupts(transformers.TrainerCallback):
    reads_model = False

    def on_step_end(self, args, state, control, **_):
        if state.global_step == 3:
            raise KeyboardInterrupt


def test_an_interrupted_run_leaves_its_weights_in_the_model(pair):
    trainers = pair(llama, train_dataset=samples(8), callbacks=[Interrupts])
    for trainer in trainers:
        with pytest.raises(KeyboardInterrupt):
            trainer.train()
    assert_same_run(*trainers)


def count_calls(folder, launcher, *cases):
    """The processes themselves compare their results with those of DDP."""
    run_at_once(folder, [*launcher, sys.executable, Path(__file__).with_name("hf_rank.py"), *cases])
    first, second = (json.loads((folder / f"calls-{n}.json").read_text()) for n in range(2))
    assert first == second
    return first


@needs_gloo
def test_the_processes_of_torchrun_give_the_result_of_ddp(tmp_path):
    assert count_calls(tmp_path, PAIR, "tokens", "tags") == {"tokens": 2, "tags": 4}


@needs_gloo
@needs_mpi
def test_the_processes_of_mpirun_give_the_result_of_ddp(tmp_path):
    store = ["env", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={find_free_port()}"]
    mpirun = [*store, "mpirun", "--oversubscribe", "-n", "2"]
    assert count_calls(tmp_path, mpirun, "class") == {"class": 2}


def test_processes_that_transformers_has_not_joined_are_refused(tmp_path, monkeypatch):
    settings = transformers.TrainingArguments(tmp_path, use_cpu=True)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(autopar.Error, match="2 processes were launched, but transformers counts 1"):
        OURS(llama(), settings)


def test_every_training_argument_is_known():
    assert not arguments.unknown_fields(transformers.Seq2SeqTrainingArguments)


def test_an_unknown_argument_is_refused_if_it_is_set(tmp_path):
    base = (transformers.TrainingArguments,)
    own = dataclasses.make_dataclass("Own", [("novelty", int, 0)], bases=base, module=__name__)
    newer = dataclasses.make_dataclass(
        "Newer", [("novelty", int, 0)], bases=base, module="transformers.training_args"
    )
    OURS(llama(), own(tmp_path, use_cpu=True, novelty=1))
    OURS(llama(), newer(tmp_path, use_cpu=True))
    with pytest.raises(autopar.Error, match=r"'novelty' .* is 1, but autopar does not know it"):
        OURS(llama(), newer(tmp_path, use_cpu=True, novelty=1))


class ReadsGradients(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **_):
        print(model.lm_head.weight.grad)


class Anneals(OURS):
    def compute_loss(self, model, inputs, **_):
        return model(**inputs).loss / (1 + self.state.global_step)


class Decays(OURS):
    factor = 1.0

    def compute_loss(self, model, inputs, **_):
        return model(**inputs).loss * self.factor

    def training_step(self, *given):
        self.factor /= 2
        return super().training_step(*given)


class OwnBackward(STOCK):
    def training_step(self, model, inputs, _):
        self.accelerator.backward(model(**inputs).loss)


REFUSALS = {
    "'auto_find_batch_size' cannot": {"arguments": {"auto_find_batch_size": True}},
    "'debug' cannot": {"arguments": {"debug": "underflow_overflow"}},
    "optim='lomo' cannot": {"arguments": {"optim": "lomo"}},
    "set gradient_accumulation_steps": {"strategy": {"gradient_merge": {"k_steps": 2}}},
    "ReadsGradients.on_pre_optimizer_step": {"callbacks": [ReadsGradients]},
    r"test_hf_trainer.py:\d+.*uses the trainer's 'state'": {"kind": Anneals},
    "'factor', which has changed from 0.5 to 0.25": {"kind": Decays, "strategy": DP},
    "runs its own backward pass": {"kind": type("Mixed", (OwnBackward, OURS), {})},
    "put OwnBackward before": {"kind": type("Mixed", (OURS, OwnBackward), {})},
    "'names' in the batch": {"data_collator": lambda rows: collate(rows) | {"names": ["a"]}},
    "on the meta device": {"model": llama().to("meta")},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_would_change_the_result_is_refused(message, tmp_path):
    options = {"kind": OURS, "model": llama(), "train_dataset": samples(8)} | REFUSALS[message]
    with pytest.raises(autopar.Error, match=message):
        make(folder=tmp_path, **options).train()


def test_a_callback_may_change_what_the_loss_reads(pair):
    def fresh(_):
        scale = [1.0]

        class Halves(transformers.TrainerCallback):
            def on_step_end(self, *_, **__):
                scale[0] = 0.5

        def loss(outputs, labels, num_items_in_batch):
            return scale[0] * torch.nn.functional.cross_entropy(outputs.logits.mT, labels)

        return {"compute_loss_func": loss, "callbacks": [Halves()]}

    train(pair(llama, fresh=fresh, train_dataset=samples(12)))
