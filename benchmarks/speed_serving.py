"""The parts of speed.py that time embedding raw sentences: our server beside other runtimes and Infinity."""

from pathlib import Path
from statistics import median

import numpy as np
from speed_commands import MINILM, Target, command
from speed_turns import Race, apart, print_table

CLIENTS, REQUEST = 16, 32
OURS, OURS_INT8, IN_PYTHON, INFINITY = "Ours", "Ours, int8", "Ours, from Python", "Infinity"
FLOAT_PEERS, INT8_PEER = ("transformers", "ONNX Runtime", "OpenVINO"), "ONNX Runtime, int8"


def minilm(bench):
    yield from _served(bench, "MiniLM", MINILM, MINILM, count=128, rounds=5, int8_batches=2)


def xlnet(bench):
    model = bench.made("xlnet-base", lambda out: apart("speed_models.write_xlnet", bench.corpus(), out))
    yield from _served(
        bench, "XLNet-base", model / "ours", model / "peer", count=32, rounds=3, int8_batches=3
    )


def _exported(bench, name, model, *flags):
    return bench.made("".join((name, *flags)), lambda out: command("export", model, "--out", out, *flags))


def _contenders(bench, name, ours, theirs):
    peer = bench.made(f"{name}-peer", lambda out: apart("speed_peers.write_embedder", theirs, out))
    contenders = {
        "transformers": ("speed_peers.Transformers", peer),
        "ONNX Runtime": ("speed_peers.OnnxRuntime", peer, peer / "model.onnx"),
        "OpenVINO": ("speed_peers.OpenVino", peer, "f32"),
        OURS: ("speed_ours.Served", _exported(bench, name, ours)),
        "Ours, plain graph": ("speed_ours.Served", _exported(bench, name, ours), "--plain"),
        IN_PYTHON: ("speed_ours.InPython", ours),
        INT8_PEER: ("speed_peers.OnnxRuntime", peer, peer / "int8"),
        OURS_INT8: ("speed_ours.Served", _exported(bench, name, ours, "--int8")),
    }
    if {"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()):
        contenders["OpenVINO, bfloat16"] = ("speed_peers.OpenVino", peer, "bf16")
    if bench.infinity:
        contenders[INFINITY] = ("speed_infinity.Infinity", bench.infinity, peer)
    return contenders, (peer / "model.safetensors").stat().st_size / 2**20


def _served(bench, name, ours, theirs, count, rounds, int8_batches):
    def requests(rows, count=count):
        return {"requests": [bench.sentences[start : start + rows] for start in range(0, count, rows)]}

    contenders, weights = _contenders(bench, name, ours, theirs)
    timed = [each for each in contenders if each != IN_PYTHON]
    with Race(contenders) as race:
        race.check(requests(REQUEST, REQUEST))
        for rows, work, floats, int8 in (
            (1, "One at a time", 1, 1.2),
            (32, "Requests of 32", 1.25, int8_batches),
        ):
            times = race.time(work, [requests(rows)] * rounds, timed, count)
            fastest = min(FLOAT_PEERS, key=times.get)
            for own, peer, least in ((OURS, fastest, floats), (OURS_INT8, INT8_PEER, int8)):
                found = times[peer] / times[own]
                yield Target(f"{name}: {work.lower()}", f"{least}x {peer}", f"{found:.2f}x", found >= least)

        servers, many = [x for x in (OURS, INFINITY) if x in contenders], 3 * count
        crowd, batches = requests(1, many) | {"clients": CLIENTS}, requests(REQUEST, many)
        turns = [(race.turn(OURS, batches), *(race.turn(x, crowd) for x in servers)) for _ in range(rounds)]
        alone, *seconds = (median(turn[0] for turn in own) for own in zip(*turns, strict=True))
        p99 = [1000 * np.quantile([turn[1] for turn in own], 0.99) for own in [*zip(*turns, strict=True)][1:]]
        race.note(
            f"{CLIENTS} clients", {x: 1000 * each / many for x, each in zip(servers, seconds, strict=True)}
        )
        race.note("Their p99", dict(zip(servers, p99, strict=True)))
        work, share = f"{name}: {CLIENTS} clients", alone / seconds[0]
        yield Target(work, "85% of our requests of 32", f"{share:.0%}", share >= 0.85)
        if INFINITY in servers:
            gain, found = seconds[1] / seconds[0], f"p99 {p99[0]:.0f} ms for {p99[1]:.0f}"
            yield Target(
                work, "2x Infinity, lower p99", f"{gain:.2f}x, {found}", gain >= 2 and p99[0] < p99[1]
            )

        race.seconds([whole := requests(1024, min(8 * count, len(bench.sentences)))], [IN_PYTHON])  # to trace
        times = race.time("All in one call", [whole] * 2, [OURS, IN_PYTHON], len(whole["requests"][0]))
        found = times[OURS] / times[IN_PYTHON]
        yield Target(f"{name}: from Python", "0.95x the server", f"{found:.2f}x", found >= 0.95)
    race.print_table(f"{name}, for each sentence")
    idle = apart("speed_ours.idle_tensorflow")
    held = race.held[OURS] - idle
    found = f"{held / weights:.2f}x: {held:,.0f} MB above {idle:,.0f}, for {weights:,.0f}"
    yield Target(f"{name}: memory above TensorFlow's", "1.3x the weights", found, held <= 1.3 * weights)


def student(bench):
    """What a request costs whatever the model. Each figure is a mean over sentences sent in turn."""
    flags = "--layers", 1, "--steps", 2
    model = bench.made(
        "one-layer", lambda out: command("distill", MINILM, bench.articles(), *flags, "--out", out)
    )
    versions = _exported(bench, "one-layer-export", model)
    contenders = {
        "Over gRPC": ("speed_ours.Served", versions),
        "Its graph": ("speed_ours.InProcess", versions),
        "An empty grpcio call": ("speed_ours.EmptyCall",),
        "Tokenizing": ("speed_ours.Tokenizing", model),
    }
    case = {"requests": [[text] for text in bench.sentences[:200]]}
    with Race(contenders) as race:
        turns = [{name: race.turn(name, case) for name in contenders} for _ in range(8)][1:]
    ms = {name: 5 * median(turn[name][0] for turn in turns) for name in contenders}
    ms["Its blocks"] = 5 * median(float(turn["Its graph"][1]) for turn in turns)
    print_table(["A one-layer student", *ms], [["One sentence", *(f"{x:.2f}" for x in ms.values())]])
    cost, most = ms["Over gRPC"] - ms["Its blocks"], 1.5 * (ms["An empty grpcio call"] + ms["Tokenizing"])
    yield Target(
        "A request, beyond its blocks", f"Under 1.5 or {most:.2f} ms", f"{cost:.2f} ms", cost < max(most, 1.5)
    )
