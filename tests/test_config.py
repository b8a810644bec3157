import pydantic
import pytest

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.errors import UserError


@pytest.mark.parametrize(
    ("size", "shape", "memory", "dropout"),
    [
        ("tiny", (2, 128, 2, 512), 64, 0),
        ("small", (4, 256, 4, 1024), 96, 0.1),
        ("base", (12, 768, 12, 3072), 384, 0.1),
        ("large", (24, 1024, 16, 4096), 384, 0.1),
    ],
)
def test_the_standard_sizes(size, shape, memory, dropout):
    for backbone, mem_len in (("xlnet", memory), ("ernie", 0)):
        config = EncoderConfig.of_size(backbone, size, 99)
        assert (config.layers, config.width, config.heads, config.feed_forward) == shape
        assert (config.vocab_size, config.mem_len) == (99, mem_len)
        assert config.dropout == config.attention_dropout == dropout


@pytest.mark.parametrize(
    ("backbone", "size", "changes", "message"),
    [
        ("xlnet", "smal", {}, "unknown size 'smal'. Did you mean 'small'"),
        ("xlnet", "xxl", {}, "Choose from: tiny, small, base, large"),
        ("gpt", "tiny", {}, "backbone: .*'xlnet', 'ernie', .* or 'mpnet', not 'gpt'"),
        ("xlnet", "tiny", {"layer": 3}, "unknown key 'layer'. Did you mean 'layers'"),
        ("xlnet", "tiny", {"layers": 0}, "layers: .*greater than 0, not 0"),
        ("xlnet", "tiny", {"dropout": 1}, "dropout: .*less than 1"),
        ("xlnet", "tiny", {"norm_epsilon": float("inf")}, "norm_epsilon: .*finite"),
        ("xlnet", "tiny", {"heads": 3}, "a width of 128 cannot be split among 3 heads"),
        ("xlnet", "tiny", {"width": 9, "heads": 3}, "even width"),
        ("xlnet", "tiny", {"same_length": True}, "same_length needs causal"),
        ("ernie", "tiny", {"mem_len": 4}, "need the xlnet backbone"),
        ("ernie", "tiny", {"clamp_len": 4}, "need the xlnet backbone"),
        ("ernie", "tiny", {"causal": True}, "need the xlnet backbone"),
    ],
)
def test_an_impossible_setting_gets_one_line(backbone, size, changes, message):
    with pytest.raises(UserError, match=message) as caught:
        EncoderConfig.of_size(backbone, size, 99, **changes)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("values", "rest"), [({"backbone": "xlnet"}, "vocab_size: "), ([1], ".*dictionary")])
def test_a_message_starts_with_its_source(values, rest):
    with pytest.raises(UserError, match=f"^config.json: {rest}"):
        EncoderConfig.parse(values, "config.json")


def test_settings_change_only_through_a_validated_copy():
    config = EncoderConfig.of_size("xlnet", "tiny", 99, clamp_len=7)
    assert config.replace(layers=5).model_dump() == {**config.model_dump(), "layers": 5}
    with pytest.raises(UserError, match="cannot be split"):
        config.replace(heads=3)
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        config.layers = 5


def test_a_constructor_raises_our_own_error():
    with pytest.raises(UserError, match="EncoderConfig: unknown key 'widht'"):
        EncoderConfig(widht=3)
