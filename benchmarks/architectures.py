"""Small configurations of `transformers` architectures, with seeded random weights."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers

BATCH, LENGTH, VOCABULARY, PIXELS = 2, 12, 128, 32

# Each applies to the configurations that have a field of its name.
SMALL = {
    name: value
    for value, names in (
        (VOCABULARY, "vocab_size decoder_vocab_size"),
        (32, "hidden_size d_model embedding_size word_embed_proj_dim"),
        (64, "intermediate_size encoder_ffn_dim decoder_ffn_dim d_ff ffn_dim hidden_dim"),
        (16, "moe_intermediate_size shared_expert_intermediate_size"),
        (2, "num_hidden_layers num_layers encoder_layers decoder_layers num_decoder_layers"),
        (4, "num_attention_heads encoder_attention_heads decoder_attention_heads"),
        (2, "num_key_value_heads num_experts_per_tok"),
        (4, "num_experts num_local_experts"),
        (8, "head_dim d_kv patch_size"),
        (64, "max_position_embeddings"),
        (PIXELS, "image_size"),
        (1, "pad_token_id decoder_start_token_id"),
        (2, "bos_token_id eos_token_id"),
    )
    for name in names.split()
}


def tokens(length=LENGTH):
    return torch.randint(5, VOCABULARY, (BATCH, length))


def text():
    mask = torch.ones(BATCH, LENGTH, dtype=torch.long)
    mask[0, -int(torch.randint(1, 4, ())) :] = 0
    return {"input_ids": tokens(), "attention_mask": mask}


def prompt():
    return {"input_ids": tokens()}


def text_pair():
    return text() | {"decoder_input_ids": tokens(5)}


def image():
    return {"pixel_values": torch.randn(BATCH, 3, PIXELS, PIXELS)}


def waveform():
    return {"input_values": torch.randn(BATCH, 400)}


def spectrogram():
    return {"input_values": torch.randn(BATCH, 24, 16)}


def speech_and_text():
    return {"input_features": torch.randn(BATCH, 16, 40), "decoder_input_ids": tokens(5)}


class Architecture(NamedTuple):
    family: str
    #: Draws new inputs, of the same shapes each time.
    inputs: Callable[[], dict]
    sizes: dict


def family(name, inputs, plain="", **special):
    rows = {model_type: {} for model_type in plain.split()} | special
    return {model_type: Architecture(name, inputs, sizes) for model_type, sizes in rows.items()}


STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 2, 1]}
WAVES = {
    "conv_dim": (16, 16),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}

ARCHITECTURES = {
    **family(
        "encoder",
        text,
        "bert roberta xlm-roberta distilbert albert electra mpnet deberta-v2 modernbert ernie",
    ),
    **family(
        "decoder",
        prompt,
        "gpt2 llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt_neox opt bloom olmo2 "
        "starcoder2 stablelm granite cohere",
        gptj={"rotary_dim": 4},
        falcon={"head_dim": None},
    ),
    **family("encoder-decoder", text_pair, "t5 mt5 bart mbart marian pegasus m2m_100"),
    **family(
        "vision",
        image,
        "vit deit beit dinov2 clip_vision_model siglip_vision_model",
        resnet=STAGES | {"embedding_size": 8},
        convnext=STAGES | {"patch_size": 4, "num_stages": 4},
        convnextv2=STAGES | {"patch_size": 4, "num_stages": 4},
        regnet=STAGES | {"embedding_size": 8, "groups_width": 8},
        mobilenet_v1={"depth_multiplier": 0.25},
        mobilenet_v2={"depth_multiplier": 0.25},
        swin={
            "embed_dim": 8,
            "depths": [2, 2],
            "num_heads": [2, 2],
            "window_size": 4,
            "patch_size": 2,
        },
    ),
    **family("audio", waveform, wav2vec2=WAVES, hubert=WAVES),
    **family("audio", speech_and_text, whisper={"num_mel_bins": 16, "max_source_positions": 20}),
    **family(
        "audio",
        spectrogram,
        **{"audio-spectrogram-transformer": {"num_mel_bins": 16, "max_length": 24}},
    ),
    **family("mixture of experts", prompt, "mixtral qwen2_moe qwen3_moe olmoe granitemoe"),
}


def build(model_type):
    """Returns the model, ready for inference, and the function that draws its inputs."""
    torch.manual_seed(0)
    row, config_class = ARCHITECTURES[model_type], transformers.CONFIG_MAPPING[model_type]
    fields, aliases = config_class().to_dict(), config_class.attribute_map
    sizes = {aliases.get(name, name): value for name, value in SMALL.items()}
    sizes = {name: value for name, value in sizes.items() if name in fields} | row.sizes
    config = config_class(**{name: value for name, value in sizes.items() if value is not None})
    loader = transformers.AutoModelForCausalLM if row.inputs is prompt else transformers.AutoModel
    model = loader.from_config(config)
    give_norms_statistics(model, row.inputs)
    return model.eval(), row.inputs


@torch.no_grad()
def give_norms_statistics(model, inputs):
    """Else a convolutional network's activations vanish, and a comparison would prove little."""
    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        model.train()(torch.cat([inputs()["pixel_values"] for _ in range(16)]))
