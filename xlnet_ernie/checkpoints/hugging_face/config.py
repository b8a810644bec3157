"""Hugging Face's config.json, to and from our settings."""

from pathlib import Path
from typing import Any

from xlnet_ernie.checkpoints.hugging_face.names import PREFIXES
from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.errors import FileError, UserError

# Our key: theirs, and the value that transformers assumes when a file leaves it out.
_SHARED = {"norm_epsilon": ("layer_norm_eps", 1e-12), "initializer_range": ("initializer_range", 0.02)}
KEYS: dict[str, dict[str, tuple[str, Any]]] = {
    "xlnet": {
        "vocab_size": ("vocab_size", 32_000),
        "layers": ("n_layer", 24),
        "width": ("d_model", 1024),
        "heads": ("n_head", 16),
        "feed_forward": ("d_inner", 4096),
        "activation": ("ff_activation", "gelu"),
        "attention_dropout": ("dropout", 0.1),
        "dropout": ("dropout", 0.1),
        **_SHARED,
    },
    "ernie": {
        "vocab_size": ("vocab_size", 30_522),
        "layers": ("num_hidden_layers", 12),
        "width": ("hidden_size", 768),
        "heads": ("num_attention_heads", 12),
        "feed_forward": ("intermediate_size", 3072),
        "activation": ("hidden_act", "gelu"),
        "attention_dropout": ("attention_probs_dropout_prob", 0.1),
        "dropout": ("hidden_dropout_prob", 0.1),
        "max_positions": ("max_position_embeddings", 512),
        "segment_types": ("type_vocab_size", 2),
        **_SHARED,
    },
}
# Their name: ours. The first of each kind is the one that we write.
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


def read_config(settings: dict[str, Any], path: Path) -> EncoderConfig:
    """Our settings from the contents of the config.json at `path`."""

    def choice(key: str, default: object, *supported: object) -> Any:
        if (value := settings.get(key, default)) not in supported:
            found = f"{key} {value!r} is not supported" if key in settings else f"{key} is missing"
            raise FileError(path, f"{found}. It must be one of: {', '.join(map(str, supported))}.")
        return value

    backbone = "xlnet" if choice("model_type", None, *PREFIXES) == "xlnet" else "ernie"
    keys = KEYS[backbone]
    if "n_token" in settings:  # the key's name in early XLNet files
        settings = {"vocab_size": settings["n_token"], **settings}
    values = {ours: settings.get(theirs, default) for ours, (theirs, default) in keys.items()}
    values["activation"] = ACTIVATIONS[choice(*keys["activation"], *ACTIVATIONS)]
    if backbone == "xlnet":
        clamp_len = settings.get("clamp_len")
        values["clamp_len"] = None if clamp_len in (0, -1) else clamp_len
        values["mem_len"] = settings.get("mem_len") or 0
        values["causal"] = choice("attn_type", "bi", "bi", "uni") == "uni"
        values["same_length"] = values["causal"] and settings.get("same_length", False)
    else:
        choice("position_embedding_type", "absolute", "absolute")
        choice("is_decoder", False, False)
        if uses_task_table(settings):
            values["task_types"] = settings.get("task_type_vocab_size", 3)
    try:
        return EncoderConfig.parse({"backbone": backbone, **values})
    except UserError as error:
        key, colon, problem = str(error).partition(":")
        raise FileError(path, f"{keys[key][0] if key in keys else key}{colon}{problem}") from None


def uses_task_table(settings: dict[str, Any]) -> bool:
    return settings["model_type"] == "ernie" and bool(settings.get("use_task_id"))


def write_config(config: EncoderConfig, model_type: str) -> dict[str, Any]:
    """The contents of a config.json for this encoder."""
    values = config.model_dump()
    values["activation"] = next(theirs for theirs, ours in ACTIVATIONS.items() if ours == config.activation)
    settings = {"model_type": model_type, "dtype": "float32"}
    settings |= {theirs: values[ours] for ours, (theirs, _) in KEYS[config.backbone].items()}
    if model_type == "ernie":
        return {**settings, "use_task_id": True, "task_type_vocab_size": config.task_types}
    if model_type == "bert":
        return settings
    return {
        **settings,
        "d_head": config.width // config.heads,
        "attn_type": "uni" if config.causal else "bi",
        "same_length": config.same_length,
        "clamp_len": config.clamp_len or -1,
        "mem_len": config.mem_len or None,
        "use_mems_eval": bool(config.mem_len),  # there, no mem_len means a memory that never forgets
        "summary_last_dropout": config.dropout,
    }
