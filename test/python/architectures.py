"""Tiny instances of the architectures in `transformers`, unmodified, and batches for them.

Only the random features are turned off, since PyTorch draws other numbers.
"""

import functools
import os
import re
from fractions import Fraction

import torch
import transformers

from multimodal import IMAGE, VIDEO, patches, pictures
from stack import Imported

transformers.logging.set_verbosity_error()

BATCH_SIZE, LENGTH, VOCAB_SIZE, CLASSES = 5, 8, 61, 3
# Of two ranks, the busier one gets 3 of the 5 samples. No split may leave a rank more of the FLOPs.
LARGEST_SHARE = Fraction(3, 5)
_RANDOM = re.compile(r"drop(out|_path|_connect)|pdrop|layerdrop|mask_(time|feature)_prob|jitter")

STACK = {"hidden_size": 32, "intermediate_size": 44, "num_hidden_layers": 2}
STACK |= {"num_attention_heads": 4}
TOKENS = {"vocab_size": VOCAB_SIZE, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = STACK | TOKENS
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = GROUPED | {"num_experts_per_tok": 2}
GPT = TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 4}
T5 = TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 44, "num_layers": 2, "num_heads": 4}
T5 |= {"num_decoder_layers": 2, "decoder_start_token_id": 0}
BART = TOKENS | {"d_model": 32, "decoder_start_token_id": 2}
for _side in ("encoder", "decoder"):
    BART |= {f"{_side}_layers": 2, f"{_side}_attention_heads": 4, f"{_side}_ffn_dim": 44}
IMAGES = {"num_labels": CLASSES}
PATCHES = STACK | IMAGES | {"image_size": 32, "patch_size": 8}
STAGES = IMAGES | {"hidden_sizes": [8, 16], "depths": [1, 1]}
SWIN = IMAGES | {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 4]}
WAVES = STACK | {"conv_dim": (8, 8), "conv_stride": (4, 3), "conv_kernel": (6, 3)}
WAVES |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2, "num_labels": CLASSES}
TOWERS = {"text_config": TEXT, "vision_config": STACK | {"image_size": 32, "patch_size": 8}}
SMALL_IMAGES = STACK | {"image_size": 16, "patch_size": 8}
MROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
QWEN_VL = {"image_token_id": IMAGE, "video_token_id": VIDEO}
QWEN_VL |= {"text_config": GROUPED | {"rope_parameters": MROPE}}
QWEN_VISION = {"depth": 2, "num_heads": 4, "hidden_size": 32, "patch_size": 2}
QWEN_MERGER = QWEN_VISION | {"intermediate_size": 44, "out_hidden_size": 32}


def _classes():
    return torch.randint(CLASSES, (BATCH_SIZE,))


def texts():
    ids = torch.randint(3, VOCAB_SIZE, (BATCH_SIZE, LENGTH))
    present = torch.arange(LENGTH) < torch.tensor([[8], [3], [6], [2], [8]])
    labels = ids.masked_fill(~present, -100)
    return {"input_ids": ids, "attention_mask": present.long(), "labels": labels}


def images():
    return {"pixel_values": torch.randn(BATCH_SIZE, 3, 32, 32), "labels": _classes()}


def segmented_images():
    return images() | {"labels": torch.randint(CLASSES, (BATCH_SIZE, 32, 32))}


def captioned_images():
    batch = texts() | images()
    del batch["labels"]
    return batch


def prompts_with_patches():
    return patches([[(1, 4, 6)]] * BATCH_SIZE)


def prompts_with_images():
    return pictures([1] * BATCH_SIZE, types=None)


def typed_prompts_with_images():
    return pictures([1] * BATCH_SIZE)


def waves():
    present = torch.arange(120) < torch.tensor([[120], [70], [100], [50], [120]])
    return {
        "input_values": torch.randn(BATCH_SIZE, 120),
        "attention_mask": present.long(),
        "labels": _classes(),
    }


def transcribed_waves():
    present = torch.arange(4) < torch.tensor([[4], [2], [0], [1], [3]])
    labels = torch.randint(1, 6, (BATCH_SIZE, 4))
    return waves() | {"labels": labels.masked_fill(~present, -100)}


def spectrograms():
    return {"input_values": torch.randn(BATCH_SIZE, 26, 16), "labels": _classes()}


def speech():
    return {"input_features": torch.randn(BATCH_SIZE, 6, 20), "labels": texts()["labels"]}


# By name: the class, the batch, and the settings of the configuration.
ARCHITECTURES = {
    # Decoders
    "bloom": ("BloomForCausalLM", texts, TOKENS | {"hidden_size": 32, "n_layer": 2, "n_head": 4}),
    "falcon": ("FalconForCausalLM", texts, TEXT),
    "gemma2": ("Gemma2ForCausalLM", texts, GROUPED | {"sliding_window": 3}),
    "gemma3": ("Gemma3ForCausalLM", texts, GROUPED | {"sliding_window": 3}),
    "gpt_bigcode": ("GPTBigCodeForCausalLM", texts, GPT),
    "gpt_neox": ("GPTNeoXForCausalLM", texts, TEXT),
    "gptj": ("GPTJForCausalLM", texts, GPT | {"rotary_dim": 4, "n_positions": 16}),
    "mistral": ("MistralForCausalLM", texts, GROUPED | {"sliding_window": 3}),
    "olmo2": ("Olmo2ForCausalLM", texts, GROUPED),
    "opt": ("OPTForCausalLM", texts, TEXT | {"ffn_dim": 44, "word_embed_proj_dim": 16}),
    "phi3": ("Phi3ForCausalLM", texts, GROUPED),
    "qwen3": ("Qwen3ForCausalLM", texts, GROUPED),
    # Mixtures of experts and state-space models
    "mixtral": ("MixtralForCausalLM", texts, EXPERTS | {"output_router_logits": True}),
    "qwen3_moe": (
        "Qwen3MoeForCausalLM",
        texts,
        EXPERTS | {"num_experts": 5, "moe_intermediate_size": 12},
    ),
    "gpt_oss": ("GptOssForCausalLM", texts, EXPERTS | {"num_local_experts": 4}),
    "deepseek_v3": (
        "DeepseekV3ForCausalLM",
        texts,
        TEXT
        | {"num_key_value_heads": 4, "first_k_dense_replace": 1, "moe_intermediate_size": 12}
        | {"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2}
        | {"q_lora_rank": 12, "kv_lora_rank": 12, "v_head_dim": 8}
        | {"qk_rope_head_dim": 4, "qk_nope_head_dim": 4},
    ),
    "llama4": (
        "Llama4ForCausalLM",
        texts,
        EXPERTS | {"num_local_experts": 4, "intermediate_size_mlp": 44},
    ),
    "dbrx": (
        "DbrxForCausalLM",
        texts,
        TOKENS
        | {"d_model": 32, "n_heads": 4, "n_layers": 2}
        | {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}}
        | {"ffn_config": {"ffn_hidden_size": 12, "moe_num_experts": 4, "moe_top_k": 2}},
    ),
    "jetmoe": (
        "JetMoeForCausalLM",
        texts,
        TEXT | {"num_key_value_heads": 2, "kv_channels": 8, "num_local_experts": 4},
    ),
    "qwen3_next": (
        "Qwen3NextForCausalLM",
        texts,
        EXPERTS
        | {"num_experts": 4, "moe_intermediate_size": 12, "shared_expert_intermediate_size": 12}
        | {"layer_types": ["linear_attention", "full_attention"]}
        | {"linear_key_head_dim": 4, "linear_value_head_dim": 4}
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    ),
    "switch_transformers": (
        "SwitchTransformersForConditionalGeneration",
        texts,
        T5 | {"num_experts": 2, "num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
    ),
    "mamba": ("MambaForCausalLM", texts, TEXT | {"state_size": 4, "intermediate_size": 64}),
    "mamba2": (
        "Mamba2ForCausalLM",
        texts,
        TEXT | {"num_heads": 8, "head_dim": 8, "n_groups": 2, "state_size": 4, "chunk_size": 3},
    ),
    # Encoders
    "bert": ("BertForMaskedLM", texts, TEXT),
    "albert": ("AlbertForMaskedLM", texts, TEXT | {"embedding_size": 16}),
    "deberta_v2": (
        "DebertaV2ForMaskedLM",
        texts,
        TEXT | {"relative_attention": True, "position_buckets": 4, "pos_att_type": ["p2c", "c2p"]},
    ),
    "distilbert": ("DistilBertForMaskedLM", texts, TEXT | {"hidden_dim": 44}),
    "electra": ("ElectraForMaskedLM", texts, TEXT | {"embedding_size": 16}),
    "fnet": ("FNetForMaskedLM", texts, TEXT),
    "longformer": ("LongformerForMaskedLM", texts, TEXT | {"attention_window": 4}),
    "modernbert": ("ModernBertForMaskedLM", texts, TEXT | {"local_attention": 4}),
    "mpnet": ("MPNetForMaskedLM", texts, TEXT),
    "roberta": ("RobertaForMaskedLM", texts, TEXT),
    # Encoder-decoders
    "t5": ("T5ForConditionalGeneration", texts, T5),
    "bart": ("BartForConditionalGeneration", texts, BART),
    "m2m_100": ("M2M100ForConditionalGeneration", texts, BART),
    "marian": ("MarianMTModel", texts, BART | {"decoder_vocab_size": VOCAB_SIZE}),
    "pegasus": ("PegasusForConditionalGeneration", texts, BART),
    # Vision
    "vit": ("ViTForImageClassification", images, PATCHES),
    "resnet": ("ResNetForImageClassification", images, STAGES | {"embedding_size": 8}),
    "beit": ("BeitForImageClassification", images, PATCHES | {"use_relative_position_bias": True}),
    "convnext": ("ConvNextForImageClassification", images, STAGES | {"num_stages": 2}),
    "dinov2": ("Dinov2ForImageClassification", images, PATCHES | {"image_size": 48}),
    "mobilenet_v2": (
        "MobileNetV2ForImageClassification",
        images,
        IMAGES | {"depth_multiplier": 0.1, "output_stride": 8, "finegrained_output": False},
    ),
    "poolformer": (
        "PoolFormerForImageClassification",
        images,
        STAGES | {"num_encoder_blocks": 2},
    ),
    "regnet": (
        "RegNetForImageClassification",
        images,
        STAGES | {"embedding_size": 8, "groups_width": 4},
    ),
    "segformer": (
        "SegformerForSemanticSegmentation",
        segmented_images,
        STAGES
        | {"num_encoder_blocks": 2, "num_attention_heads": [1, 2], "sr_ratios": [2, 1]}
        | {"decoder_hidden_size": 8},
    ),
    "swin": ("SwinForImageClassification", images, SWIN | {"window_size": 4}),
    # Text and vision
    "clip": ("CLIPModel", captioned_images, TOWERS | {"projection_dim": 16}),
    "siglip": ("SiglipModel", captioned_images, TOWERS),
    "llava": (
        "LlavaForConditionalGeneration",
        prompts_with_images,
        {"text_config": GROUPED, "vision_config": SMALL_IMAGES, "image_token_index": IMAGE}
        | {"vision_feature_layer": -1},
    ),
    "gemma3_vision": (
        "Gemma3ForConditionalGeneration",
        typed_prompts_with_images,
        {"text_config": GROUPED | {"sliding_window": 3, "sliding_window_pattern": 2}}
        | {"vision_config": SMALL_IMAGES | {"patch_size": 4, "vision_use_head": False}}
        | {"mm_tokens_per_image": 4, "image_token_index": IMAGE},
    ),
    "qwen2_vl": (
        "Qwen2VLForConditionalGeneration",
        prompts_with_patches,
        QWEN_VL | {"vision_config": QWEN_VISION | {"embed_dim": 32, "mlp_ratio": 2}},
    ),
    "qwen2_5_vl": (
        "Qwen2_5_VLForConditionalGeneration",
        prompts_with_patches,
        QWEN_VL | {"vision_config": QWEN_MERGER | {"window_size": 8, "fullatt_block_indexes": [1]}},
    ),
    "qwen3_vl": (
        "Qwen3VLForConditionalGeneration",
        prompts_with_patches,
        QWEN_VL
        | {
            "vision_config": QWEN_MERGER
            | {"num_position_embeddings": 9, "deepstack_visual_indexes": [0]}
        },
    ),
    # Audio
    "ast": (
        "ASTForAudioClassification",
        spectrograms,
        STACK | IMAGES | {"max_length": 26, "num_mel_bins": 16, "patch_size": 6},
    ),
    "hubert": ("HubertForSequenceClassification", waves, WAVES),
    "wav2vec2": ("Wav2Vec2ForSequenceClassification", waves, WAVES),
    "wav2vec2_ctc": ("Wav2Vec2ForCTC", transcribed_waves, WAVES | {"vocab_size": 6}),
    "whisper": (
        "WhisperForConditionalGeneration",
        speech,
        BART | {"num_mel_bins": 6, "max_source_positions": 10, "max_target_positions": 16},
    ),
}
# In f32, PyTorch's own update is 0.5% off its update in f64, so these are compared in f64.
ILL_CONDITIONED = {"mobilenet_v2"}


class Contrastive(torch.nn.Module):
    """Wraps a two-tower model, which returns its loss only if asked."""

    def __init__(self, towers):
        super().__init__()
        self.towers = towers

    def forward(self, **batch):
        return self.towers(**batch, return_loss=True)


def _turn_off_chance(config):
    for key, value in list(vars(config).items()):
        if isinstance(value, transformers.PretrainedConfig):
            _turn_off_chance(value)
        elif _RANDOM.search(key) and isinstance(value, float):
            setattr(config, key, 0.0)


def build(name, steps=2):
    """Returns the model and its batches. Every weight is perturbed, so that none is 0 or 1."""
    class_name, make_batch, settings = ARCHITECTURES[name]
    family = getattr(transformers, class_name)
    config = family.config_class(**settings)
    _turn_off_chance(config)
    torch.manual_seed(0)
    model = family(config).train()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    batches = [make_batch() for _ in range(steps)]
    if name in ILL_CONDITIONED:
        model.double()
        batches = [each | {"pixel_values": each["pixel_values"].double()} for each in batches]
    return Contrastive(model) if make_batch is captioned_images else model, batches


def selected(cases, usual):
    """The `usual` ones of the cases, or all of them under AUTOPAR_ALL_ARCHITECTURES=1."""
    assert set(usual) <= set(cases)
    return list(cases if os.environ.get("AUTOPAR_ALL_ARCHITECTURES") else usual)


@functools.cache
def imported(name):
    return Imported(*build(name))
