"""The name map of XLNet."""

from collections.abc import Iterator
from typing import ClassVar

from xlnet_ernie.checkpoints.hugging_face.name_map import Entry, Json, NameMap, choice, dense, norm
from xlnet_ernie.config import EncoderConfig


class XLNetNames(NameMap):
    model_type = backbone = "xlnet"
    class_name, language_model_class = "XLNet", "LMHeadModel"
    prefixes = ("transformer.",)
    tied = "lm_loss.weight"
    pooler_in_encoder = False
    harmless = (
        *("n_token", "attn_type", "clamp_len", "mem_len", "same_length", "d_head"),
        *("bi_data", "reuse_len", "use_mems_eval", "use_mems_train"),  # which belong to a run
        *("summary_type", "summary_use_proj", "summary_activation", "summary_last_dropout"),
        *("start_n_top", "end_n_top", "untie_r"),
    )
    keys: ClassVar = {
        "vocab_size": ("vocab_size", 32_000),
        "layers": ("n_layer", 24),
        "width": ("d_model", 1024),
        "heads": ("n_head", 16),
        "feed_forward": ("d_inner", 4096),
        "activation": ("ff_activation", "gelu"),
        "attention_dropout": ("dropout", 0.1),
        "dropout": ("dropout", 0.1),
        "norm_epsilon": ("layer_norm_eps", 1e-12),
        "initializer_range": ("initializer_range", 0.02),
    }

    def weights(self, config: EncoderConfig) -> Iterator[Entry]:
        width, inner = config.width, config.feed_forward
        by_head = (config.heads, width // config.heads)
        yield Entry("word_embeddings", "word_embedding.weight", (config.vocab_size, width))
        yield Entry("query_embeddings", "mask_emb", (1, width), stored=(1, 1, width))
        yield Entry("task_embeddings", "", (config.task_types, width))
        for index in range(config.layers):
            block, layer = f"blocks.{index}", f"layer.{index}"
            ours, theirs = f"{block}.streams.attention", f"{layer}.rel_attn"
            for name, letter in {"query": "q", "key": "k", "value": "v", "position": "r", "out": "o"}.items():
                kernel = f"{ours}.{name}.kernel"
                yield Entry(kernel, f"{theirs}.{letter}", (width, width), name == "out", (width, *by_head))
            for name, letter in {"content": "w", "position": "r", "segment": "s"}.items():
                yield Entry(f"{ours}.{name}_bias", f"{theirs}.r_{letter}_bias", by_head)
            yield Entry(f"{ours}.segments", f"{theirs}.seg_embed", (2, *by_head))
            yield from norm(f"{block}.streams.norm", f"{theirs}.layer_norm", width)
            yield from dense(f"{block}.expand", f"{layer}.ff.layer_1", width, inner)
            yield from dense(f"{block}.contract", f"{layer}.ff.layer_2", inner, width)
            yield from norm(f"{block}.norm", f"{layer}.ff.layer_norm", width)
        yield from dense("pooler", "sequence_summary.summary", width, width)

    def language_model(self, config: EncoderConfig) -> list[Entry]:
        return [Entry("bias", "lm_loss.bias", (config.vocab_size,))]

    def classifier(self, task: str) -> str:
        return "classifier" if task == "tag" else "logits_proj"

    def architecture(self, task: str) -> str:
        return super().architecture(task) + "Simple" * (task == "qa")

    def read_settings(self, theirs: Json) -> Json:
        if "n_token" in theirs:  # the key's name in early files
            theirs = {"vocab_size": theirs["n_token"], **theirs}
        causal = choice(theirs, "attn_type", "bi", "bi", "uni") == "uni"
        return super().read_settings(theirs) | {
            "clamp_len": None if theirs.get("clamp_len") in (0, -1) else theirs.get("clamp_len"),
            # As in the original XLNet. transformers reads null as no limit, and absent as 512.
            "mem_len": theirs.get("mem_len") or 0,
            "causal": causal,
            "same_length": causal and theirs.get("same_length", False),
        }

    def write_settings(self, config: EncoderConfig) -> Json:
        return super().write_settings(config) | {
            "d_head": config.width // config.heads,
            "attn_type": "uni" if config.causal else "bi",
            "same_length": config.same_length,
            "clamp_len": config.clamp_len or -1,
            "mem_len": config.mem_len or None,
            "use_mems_eval": bool(config.mem_len),  # there, no mem_len means a memory that never forgets
            "summary_last_dropout": config.dropout,
        }

    def check_pooler(self, theirs: Json) -> None:
        ours = {"summary_type": "last", "summary_use_proj": True, "summary_activation": "tanh"}
        for key, usual in ours.items():
            choice(theirs, key, usual, usual)
