"""`serve`'s command line, as far as the server that it would start."""

import os
import shlex

import pytest
import typer
from typer.testing import CliRunner

from tests.server.toys import listed, model_list
from xlnet_ernie.cli import serve
from xlnet_ernie.errors import UserError
from xlnet_ernie.server import Batching, Options

# What the stock server would run with if it were given no flag, written out.
STOCK_DEFAULTS = """
    --grpc_socket_path= --rest_api_port=0 --rest_api_num_threads=8 --rest_api_timeout_in_ms=30000
    --rest_api_enable_cors_support=false --enable_batching=false --batching_parameters_file=
    --allow_version_labels_for_unavailable_models=false --enable_per_model_batching_parameters=false
    --model_config_file= --model_config_file_poll_wait_seconds=0 --model_name=default --num_load_threads=0
    --num_unload_threads=0 --max_num_load_retries=5 --load_retry_interval_micros=60000000
    --file_system_poll_wait_seconds=1 --flush_filesystem_caches=true --tensorflow_session_parallelism=0
    --tensorflow_session_config_file= --tensorflow_intra_op_parallelism=0 --tensorflow_inter_op_parallelism=0
    --use_alts_credentials=false --ssl_config_file= --platform_config_file= --saved_model_tags=serve
    --per_process_gpu_memory_fraction=0.000000 --grpc_channel_arguments= --grpc_max_threads=8
    --enable_model_warmup=true --num_request_iterations_for_warmup=0 --monitoring_config_file=
    --remove_unused_fields_from_bundle_metagraph=true --prefer_tflite_model=false --num_tflite_pools=2
    --num_tflite_interpreters_per_pool=1 --enable_signature_method_name_check=false --enable_profiler=true
    --xla_cpu_compilation_enabled=false --xla_gpu_compilation_enabled=false --thread_pool_factory_config_file=
    --mixed_precision= --skip_initialize_tpu=false --enable_grpc_healthcheck_service=false
    --enable_serialization_as_tensor_content=false
"""


@pytest.fixture
def parsed(toys, tmp_path, monkeypatch):
    """From arguments, in which TOY is a model's folder, to a Server that has not started."""
    app, made = typer.Typer(add_completion=False, rich_markup_mode=None), []
    app.command(cls=serve.Command)(serve.serve)
    monkeypatch.setattr(serve, "_run", made.append)
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "0")
    monkeypatch.chdir(tmp_path)

    def parse(line):
        arguments = ["--port=0", *(word.replace("TOY", str(toys)) for word in shlex.split(line))]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return made.pop() if made else result.output

    return parse


def test_our_own_defaults(parsed):
    server = parsed("TOY")
    assert (server.name, server.host, server.rest_port, server.tls) == ("toy", "127.0.0.1", None, None)
    assert (server.options, server.batching) == (Options(), Batching())


def test_the_api_key_comes_from_a_file_or_the_environment_and_an_empty_one_is_an_error(
    parsed, tmp_path, monkeypatch
):
    monkeypatch.setenv("XLNET_ERNIE_API_KEY", "first-secret")
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsecond-secret\r\n")
    assert parsed("TOY").options.api_key == "first-secret"
    options = parsed("TOY --api-key-file key").options
    assert options.api_key == "second-secret" and "secret" not in repr(options)

    monkeypatch.setenv("XLNET_ERNIE_API_KEY", "")
    for name, content in {"blank": b" \n", "two": b"secret\nsecret", "binary": b"secret\xff"}.items():
        (tmp_path / name).write_bytes(content)
    for arguments, words in [
        ("", "XLNET_ERNIE_API_KEY is empty"),
        ("--api-key-file blank", "blank: the API key is empty"),
        ("--api-key-file two", "one line"),
        ("--api-key-file binary", "ASCII"),
        ("--api-key-file nothing", "nothing: cannot be read"),
        ("--api-key-file=", "cannot be read"),
        ("--api-key=secret", "Did you mean '--api-key-file'"),
    ]:
        with pytest.raises(UserError, match=words) as refused:
            parsed(f"TOY {arguments}")
        assert "secret" not in str(refused.value)


def test_tensorflows_log_is_off_whatever_the_environment_says_since_it_can_quote_an_input(parsed):
    parsed("TOY")
    assert os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"


def test_every_stock_flag_is_accepted_and_those_without_effect_are_named(parsed, caplog):
    server = parsed(f"--model_base_path=TOY {STOCK_DEFAULTS}")
    assert (server.name, server.host, server.rest_port) == ("default", "127.0.0.1", None)
    assert (server.options, server.batching.enabled) == (Options(), False)
    assert "--grpc_max_threads has no effect" in caplog.text
    assert "--enable_model_warmup" not in caplog.text


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--model_config_file_poll_wait_seconds=60", {"config_poll_seconds": 60}),
        ("--allow_version_labels_for_unavailable_models", {"allow_unavailable_labels": True}),
        ("--enable_model_warmup=false --num_request_iterations_for_warmup=3", {"warmup_repeats": 0}),
        ("--num_request_iterations_for_warmup 3", {"warmup_repeats": 3}),
        ("--tensorflow_session_parallelism=3", {"intra_op_threads": 3, "inter_op_threads": 3}),
        ("--tensorflow_intra_op_parallelism=3", {"intra_op_threads": 3}),
        ("--tensorflow_inter_op_parallelism=3", {"inter_op_threads": 3}),
        (
            "--rest_api_timeout_in_ms=1500 --rest_api_enable_cors_support",
            {"rest_timeout_seconds": 1.5, "cors": True},
        ),
        ("--enable_serialization_as_tensor_content=1", {"tensor_content": True}),
        ("--grpc_channel_arguments=a=-1,b=x=y", {"grpc_arguments": {"a": -1, "b": "x=y"}}),
        ("--grpc_socket_path=here", {"grpc_socket": "here"}),
        (
            "--allow-reload --health-port 0 --drain-seconds=3",
            {"allow_reload": True, "health_port": 0, "drain_seconds": 3},
        ),
    ],
)
def test_flags_reach_the_options(parsed, line, expected):
    assert parsed(f"{line} TOY").options == Options(**expected)


@pytest.mark.parametrize(
    ("form", "enabled"), [("", True), ("=true", True), ("=False", False), (" false", False)]
)
def test_booleans(parsed, form, enabled):
    assert parsed(f"--enable_batching{form} TOY").batching.enabled is enabled


@pytest.mark.parametrize(
    ("line", "name", "rest_port"),
    [
        ("--model_name=a --rest_api_port=1 --name b --rest-port 0", "b", 0),
        ("--name b --rest-port=0 --model_name=a --rest_api_port=0", "a", None),
        ("--name --enable_batching", "--enable_batching", None),
    ],
)
def test_the_last_spelling_wins(parsed, line, name, rest_port):
    server = parsed(f"--model_base_path=TOY {line}")
    assert (server.name, server.rest_port) == (name, rest_port)


def test_a_config_file_overrides_the_entrypoints_model(parsed, toys, tmp_path):
    (tmp_path / "models").write_text(model_list(listed("a", toys)))
    server = parsed("--model_name=model --model_base_path=/nothing --model_config_file=models")
    assert (server.name, parsed("TOY --file_system_poll_wait_seconds=0").poll_seconds) == (None, 0)


def test_the_batching_file(parsed, tmp_path):
    text = """
        max_batch_size { value: 32 } batch_timeout_micros { value: 0 } max_enqueued_batches { value: 10 }
        num_batch_threads { value: 3 } thread_pool_name { value: "a" } pad_variable_length_inputs: true
        allowed_batch_sizes: 8 allowed_batch_sizes: 32 max_execution_batch_size { value: 8 }
    """
    for more, rows in [("", 32), ("enable_large_batch_splitting { value: true }", 8)]:
        (tmp_path / "batching").write_text(text + more)
        server = parsed("TOY --enable_batching --batching_parameters_file=batching")
        assert (server.batching, server.limits.workers) == (Batching(enabled=True, max_rows=rows), 3)
    for text, words in [("max_batch_size { value: 0 }", "at least 1"), ("\nmax_batch_size: 8", "line 2")]:
        (tmp_path / "batching").write_text(text)
        with pytest.raises(UserError, match=f"^batching.*{words}"):
            parsed("TOY --batching_parameters_file=batching")


@pytest.mark.parametrize(
    ("text", "path"),
    [("enable: true", Options().metrics_path), ('enable: true, path: "/m"', "/m"), ("", None)],
)
def test_the_monitoring_file(parsed, tmp_path, text, path):
    (tmp_path / "monitoring").write_text(f"prometheus_config {{ {text} }}")
    assert parsed("TOY --monitoring_config_file=monitoring").options.metrics_path == path


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "nothing to serve"),
        ("TOY --model_base_path=TOY", "not both"),
        ("TOY --model_config_file=models", "not both"),
        ("--model_base_path=memory://bucket/model", "memory://bucket/model: no such folder"),
        ("nowhere://bucket/model", "nowhere://bucket: cannot be opened"),
        ("--model_config_file=memory://bucket/models", "memory://bucket/models: cannot be read"),
        ("--model_config_file=nothing", "nothing: cannot be read"),
        ("TOY --enable_bathcing", "Did you mean '--enable_batching'"),
        ("TOY --rest_port=1", "Did you mean '--rest-port'"),
        ("TOY --zzzzzz", "--help"),
        ("TOY --enable_batching=maybe", "true or false"),
        ("TOY --rest_api_port=http", "whole number"),
        ("TOY --rest_api_port", "needs a value"),
        ("TOY --file_system_poll_wait_seconds=-1", "between 0"),
        ("TOY --file_system_poll_wait_seconds=nan", "between 0"),
        ("TOY --use_alts_credentials", "left open"),
        ("TOY --saved_model_tags=serve,gpu", "tagged `serve`"),
        ("TOY --enable_batching=false --batching_parameters_file=a", "cannot go with"),
        ("TOY --grpc_channel_arguments=a", "KEY=VALUE"),
        ("TOY --tls-client-ca a", "needs both"),
        ("TOY --tls-cert a --tls-key b --ssl_config_file=c", "not both"),
        ("TOY --ssl_config_file=nothing", "nothing: cannot be read"),
    ],
)
def test_mistakes(parsed, line, words):
    with pytest.raises(UserError, match=words):
        parsed(line)


def test_help_lists_the_stock_flags(parsed):
    assert "--enable_batching[=BOOL]" in parsed("--help")
