"""Small models and their batches. No size divides evenly by every mesh that the tests use."""

import inspect

import torch
import transformers

transformers.logging.set_verbosity_error()

VOCABULARY = 61

MEGATRON = {
    "gpt2": {
        "*.attn.c_attn.weight": "_,tp",
        "*.mlp.c_fc.weight": "_,tp",
        "*.c_proj.weight": "tp,_",
        "lm_head.weight": "tp,_",
    },
    "llama": {
        "*.self_attn.[qkv]_proj.weight": "tp,_",
        "*.self_attn.o_proj.weight": "_,tp",
        "*.mlp.[gu]*_proj.weight": "tp,_",
        "*.mlp.down_proj.weight": "_,tp",
        "*.embed_tokens.weight": "tp,_",
        "lm_head.weight": "tp,_",
    },
}


def _randomized(model):
    """Biases start at 0 and norm weights at 1, where a wrong use of them would not show."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += torch.rand_like(parameter) * 0.4 - 0.2
    return model.train()


def gpt2(dropout=0.0, attention="sdpa", layers=2):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=16,
        n_embd=24,
        n_head=4,
        n_layer=layers,
        initializer_range=0.15,
        embd_pdrop=dropout,
        attn_pdrop=dropout,
        resid_pdrop=dropout,
        attn_implementation=attention,
    )
    return _randomized(transformers.GPT2LMHeadModel(config))


def llama(attention="sdpa", layers=2, family=transformers.LlamaForCausalLM, **settings):
    torch.manual_seed(0)
    config = family.config_class(
        vocab_size=VOCABULARY,
        hidden_size=24,
        intermediate_size=35,
        num_attention_heads=6,
        num_key_value_heads=2,
        num_hidden_layers=layers,
        initializer_range=0.15,
        pad_token_id=0,
        attn_implementation=attention,
        **settings,
    )
    return _randomized(family(config))


def mistral(layers=2):
    return llama(layers=layers, family=transformers.MistralForCausalLM, sliding_window=3)


def token_batches(masked=False, steps=3, length=9):
    """The samples have different numbers of labels, and one has none."""
    generator = torch.Generator().manual_seed(2)
    lengths = torch.tensor([length, 2, length - 2, 1, length])
    batches = []
    for _ in range(steps):
        present = torch.arange(length) < lengths[:, None]
        ids = torch.randint(VOCABULARY, present.shape, generator=generator)
        batches.append({"input_ids": ids, "labels": ids.masked_fill(~present, -100)})
        if masked:
            batches[-1]["attention_mask"] = present.long()
    return batches


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(4, 7), torch.nn.Tanh(), torch.nn.Linear(7, 3)
        ).double()

    def forward(self, x, y):
        return torch.nn.functional.mse_loss(self.layers(x), y)


def regression_batches(steps=4):
    generator = torch.Generator().manual_seed(3)
    return [
        {
            name: torch.randn(5, width, generator=generator, dtype=torch.float64)
            for name, width in (("x", 4), ("y", 3))
        }
        for _ in range(steps)
    ]


class Expression(torch.nn.Module):
    """Calls `function` with the parameters and inputs that its own parameters name."""

    def __init__(self, function, **parameters):
        super().__init__()
        self.function = function
        for name, value in parameters.items():
            self.register_parameter(name, torch.nn.Parameter(value))

    def forward(self, **batch):
        names = inspect.signature(self.function).parameters
        return self.function(*(batch[n] if n in batch else getattr(self, n) for n in names))
