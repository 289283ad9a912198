"""Tiny models of transformers, for the tests of where weights come from and go to."""

import torch
import transformers
from safetensors.torch import load_file

transformers.logging.disable_progress_bar()

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = SIZES | {"vocab_size": 61, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2}
VISION = SIZES | {"image_size": 8, "patch_size": 4}
FAMILIES = {
    "llama": ("LlamaForCausalLM", DECODER),
    "gpt2": ("GPT2LMHeadModel", TEXT | {"max_position_embeddings": 16}),
    "gpt_neox": ("GPTNeoXForCausalLM", TEXT),
    # Expert 10 sorts before expert 2 as text.
    "mixtral": ("MixtralForCausalLM", DECODER | {"num_local_experts": 11}),
    "bert": ("BertForMaskedLM", TEXT),
    "t5": (
        "T5ForConditionalGeneration",
        {"vocab_size": 61, "d_model": 32, "d_ff": 48, "d_kv": 8, "num_layers": 1, "num_heads": 4},
    ),
    "vit": ("ViTForImageClassification", VISION),
    "dinov2": ("Dinov2Model", VISION | {"use_swiglu_ffn": True}),
    "llava": (
        "LlavaForConditionalGeneration",
        {"text_config": DECODER | {"initializer_range": 0.3}, "vision_config": VISION},
    ),
}


def build(kind, device="cpu", head=None, **changes):
    name, options = FAMILIES[kind]
    options = {key: x.copy() if isinstance(x, dict) else x for key, x in options.items()}
    config = transformers.AutoConfig.for_model(kind, **options | changes)
    with torch.device(device):
        return getattr(transformers, head or name)(config).eval()


def scrambled(model):
    """No two tensors are alike, as those of norms and biases are at first."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.uniform_(-0.2, 0.2)
    return model


def assert_same(got, want):
    assert got.keys() == want.keys()
    assert [name for name in want if not torch.equal(got[name], want[name])] == []


def tensors_in(folder):
    return {k: x for path in folder.glob("*.safetensors") for k, x in load_file(path).items()}


def save(model, folder, state, **options):
    from autopar.weights import save_pretrained

    save_pretrained(model, folder, list(state), state.__getitem__, True, **options)
