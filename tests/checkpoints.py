"""Random checkpoints in the published layouts."""

import json

import torch
from demucs.htdemucs import HTDemucs
from diffusers import AudioLDM2ProjectionModel, AudioLDM2UNet2DConditionModel, AutoencoderKL, DDIMScheduler
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    AutoModel,
    ClapFeatureExtractor,
    PreTrainedTokenizerFast,
    SpeechT5HifiGan,
    SpeechT5HifiGanConfig,
)
from transformers import T5EncoderModel as T5

from nexttake.daemon.research.bench_edit import SCHEDULE, UNET

TINY_UNET = UNET | {
    "block_out_channels": [8, 16, 16, 16],
    "norm_num_groups": 4,
    "attention_head_dim": 2,
    "cross_attention_dim": [[None, 12, 20]] * 4,
}
TINY_DEMUCS = {"channels": 4, "t_layers": 1, "t_heads": 2, "dconv_comp": 2}


def tokenizer():
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁violin", "▁recording", *"abcdefghijklmnopqrstuvwxyzA.,"]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", model_max_length=512)


def write_audioldm2(folder):
    torch.manual_seed(0)
    text = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    audio = {"depths": [1], "hidden_size": 8, "num_attention_heads": [2], "patch_embeds_hidden_size": 8}
    clap = AutoConfig.for_model("clap", text_config=text | {"vocab_size": 64}, audio_config=audio, projection_dim=16)
    gpt = {"n_embd": 12, "n_head": 2, "n_layer": 1, "vocab_size": 2, "bos_token_id": 0, "eos_token_id": 0}
    vocoder = SpeechT5HifiGanConfig(
        model_in_dim=64,
        upsample_initial_channel=64,
        upsample_rates=[5, 4, 2, 2, 2],
        upsample_kernel_sizes=[16, 16, 8, 4, 4],
        resblock_kernel_sizes=[3],
        resblock_dilation_sizes=[[1, 3, 5]],
        normalize_before=False,
    )
    parts = {
        "tokenizer": tokenizer(),
        "tokenizer_2": tokenizer(),
        "text_encoder": AutoModel.from_config(clap),
        "text_encoder_2": T5(AutoConfig.for_model("t5", d_model=20, d_ff=16, d_kv=4, num_layers=1, vocab_size=64)),
        "projection_model": AudioLDM2ProjectionModel(16, 20, 12),
        "language_model": AutoModel.from_config(AutoConfig.for_model("gpt2", **gpt)),
        "unet": AudioLDM2UNet2DConditionModel(**TINY_UNET),
        "vae": AutoencoderKL(1, 1, ["DownEncoderBlock2D"] * 3, ["UpDecoderBlock2D"] * 3, [4, 8, 8], 1, "silu", 8, 4),
        "vocoder": SpeechT5HifiGan(vocoder),
        "scheduler": DDIMScheduler(**SCHEDULE),
    }
    for name, weight in parts["vocoder"].named_parameters():
        if name.endswith("weight"):
            torch.nn.init.kaiming_normal_(weight, a=1)  # the default makes it all but silent
    for name, part in parts.items():
        part.save_pretrained(folder / name)
    return folder


def write_clap(folder):
    torch.manual_seed(0)
    text = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    audio = {"depths": [1] * 4, "hidden_size": 32, "num_attention_heads": [1] * 4, "patch_embeds_hidden_size": 4}
    config = AutoConfig.for_model("clap", text_config=text | {"vocab_size": 64}, audio_config=audio, projection_dim=4)
    for part in (AutoModel.from_config(config), ClapFeatureExtractor(truncation="rand_trunc"), tokenizer()):
        part.save_pretrained(folder)
    return folder


def write_demucs(folder, **sizes):
    torch.manual_seed(0)
    options = {"sources": ["drums", "bass", "other", "vocals"], "segment": 7.8} | (sizes or TINY_DEMUCS)
    metadata = {"klass": "demucs.htdemucs.HTDemucs", "args": "[]", "kwargs": json.dumps(options)}
    folder.mkdir(exist_ok=True)
    weights = {key: value.half().contiguous() for key, value in HTDemucs(**options).state_dict().items()}
    weights["decoder.3.conv_tr.weight"] *= 10  # or its stems would count as silent
    save_file(weights, folder / "955717e8.safetensors", metadata)
    return folder
