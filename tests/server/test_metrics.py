from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.server.test_rest import PREDICT, call
from tests.server.toys import PATIENCE, connect, held_model, request, wait_until
from xlnet_ernie.server import Batching, Limits, Options, Server

PATH = "/monitoring/prometheus/metrics"
STOCK = ":tensorflow:serving:"


def scrape(server, path=PATH):
    with closing(HTTPConnection("127.0.0.1", server.rest_port, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        text = connection.getresponse().read().decode()
    assert list(text_string_to_metric_families(text))
    lines = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in lines}


def test_requests_are_counted_under_the_stock_names_and_callers_add_no_series(server, stub):
    stub.Predict(request(text=["a", "b", "c"]))
    call(server, PREDICT, {"inputs": ["a"]})
    call(server, PREDICT, b"not JSON")
    stub.Predict.future(request(name="secret 0")).exception()
    before = scrape(server)
    stub.Predict.future(request(name="secret 1")).exception()
    call(server, "/v1/models/secret2:predict", {})
    after = scrape(server)
    assert after.keys() == before.keys()
    expected = {
        f'{STOCK}request_count{{model_name="toy",status="OK"}}': 2,
        f'{STOCK}request_count{{model_name="toy",status="INVALID_ARGUMENT"}}': 1,
        f'{STOCK}request_count{{model_name="",status="NOT_FOUND"}}': 3,
        f'{STOCK}request_latency_count{{API="Predict",entrypoint="GRPC",model_name="toy"}}': 1,
        f'{STOCK}request_latency_count{{API="predict",entrypoint="REST",model_name="toy"}}': 1,
        f'{STOCK}runtime_latency_count{{API="Predict",model_name="toy",runtime="TF1"}}': 2,
        f'{STOCK}batching_session:wrapped_run_count{{model_name="toy"}}': 2,
        f'{STOCK}batching_session:input_batch_size_sum{{model_name="toy"}}': 4,
        'xlnet_ernie_version_available{model_name="toy",version="2"}': 1,
        'xlnet_ernie_version_loads_total{model_name="toy",status="OK"}': 1,
    }
    assert {series: after.get(series) for series in expected} == expected


def test_the_queue_sheds_and_batches_show_at_another_path(toys, monkeypatch):
    limits, options = Limits(workers=1, waiting=2), Options(metrics_path="/metrics")
    server = Server(toys, rest_port=0, limits=limits, batching=Batching(enabled=True), options=options)
    with server, connect(server.port) as channel:
        predict = PredictionServiceStub(channel).Predict
        with held_model(monkeypatch) as (arrived, _):
            replies = [predict.future(request(text=["a"]))]
            wait_until(lambda: arrived)
            replies += [predict.future(request(text=["a"])) for _ in range(3)]
            wait_until(lambda: any(reply.done() for reply in replies))
            full = scrape(server, "/metrics")
        wait_until(lambda: all(reply.done() for reply in replies))
        idle = scrape(server, "/metrics")
        assert call(server, PATH)[0] == 404
    assert (full["xlnet_ernie_queue_depth"], idle["xlnet_ernie_queue_depth"]) == (2, 0)
    assert full['xlnet_ernie_shed_requests_total{model_name="toy"}'] == 1
    assert [idle[f'xlnet_ernie_batch_requests_{x}{{model_name="toy"}}'] for x in ("count", "sum")] == [2, 3]
