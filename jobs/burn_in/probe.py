"""Measures one node, and the links to the job's other nodes. It judges nothing.

It needs Python 3.8 and PyTorch, or JAX on TPUs. Each figure is one line of the log. With PyTorch,
each test has a process for each device, so that a device that hangs or crashes spoils one figure.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import socket
import time
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

TAG, SETTINGS, NODE = "accelfleet-burn-in/1", "BURN_IN", "BURN_IN_NODE"
ROUNDS, TEST_SECONDS = 3, 240
ASKED: dict[str, Any] = {}
NAME = os.environ.get(NODE) or os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def say(test: str, **fields: Any) -> None:
    """In one write, so that the lines of several nodes do not run into each other."""
    line = {"pool": ASKED["pool"], "job": ASKED["job"], "at": int(time.time()), "node": NAME}
    os.write(1, f"{TAG} {json.dumps({**line, 'test': test, **fields})}\n".encode())


def say_devices(count: int, using: str) -> None:
    instance = ""
    with suppress(OSError):  # On EC2 this is the id by which a node is replaced.
        instance = Path("/sys/devices/virtual/dmi/id/board_asset_tag").read_text().strip()
    say("devices", value=count, using=using, nodes=ASKED["nodes"], instance=instance)


def cause(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def rate(step: Any, seconds: float) -> float:
    """Steps a second, sustained: a device that throttles has a good best step."""
    step()
    began, steps = time.monotonic(), 0
    while time.monotonic() - began < seconds:
        step()
        steps += 1
    return steps / (time.monotonic() - began)


def bus_bandwidth(size: int, each_second: float, ranks: int) -> float:
    """In GB/s, as nccl-tests defines it for an all-reduce."""
    return size * each_second * 2 * (ranks - 1) / ranks / 1e9


def partners(best: dict[int, float], met: set[frozenset[int]]) -> list[tuple[int, int]]:
    """The slowest node so far meets the fastest that it has not met, and so on."""
    left, pairs = sorted(best, key=lambda rank: (best[rank], rank)), []
    while left:
        slow = left.pop(0)
        fast = next((one for one in reversed(left) if frozenset((slow, one)) not in met), None)
        if fast is not None:
            left.remove(fast)
            pairs.append((slow, fast))
    return pairs


def apart(work: Any, count: int, *given: Any) -> list[Any]:
    """What `work` returns in each of `count` processes. Raises as soon as one of them fails."""

    def child(index: int, pipe: Any) -> None:
        try:
            pipe.send((work(index, *given), None))
        except Exception as error:
            pipe.send((None, cause(error)))

    fork, results = multiprocessing.get_context("fork"), {}
    pending: dict[Any, int] = {}
    children, deadline = [], time.monotonic() + TEST_SECONDS
    try:
        for index in range(count):
            ours, theirs = fork.Pipe(False)
            children.append(fork.Process(target=child, args=(index, theirs), daemon=True))
            children[-1].start()
            theirs.close()
            pending[ours] = index
        while pending:
            ready: Any = wait(list(pending), max(0, deadline - time.monotonic()))
            if not ready:
                raise TimeoutError(f"it hung for {TEST_SECONDS} s")
            index, error = pending.pop(ready[0]), "its process crashed"
            with suppress(EOFError):
                results[index], error = ready[0].recv()
            if error:
                raise RuntimeError(f"device {index}: {error}")
        return [results[index] for index in range(count)]
    finally:
        for one in children:
            one.kill()
        for one in children:
            one.join(20)


def torch_device(index: int) -> tuple[Any, str]:
    torch = import_module("torch")
    if ASKED["devices"]:
        torch.cuda.set_device(index)
    return torch, f"cuda:{index}" if ASKED["devices"] else "cpu"


def torch_alone(index: int) -> dict[str, float]:
    torch, device = torch_device(index)
    gpu = device != "cpu"
    side, size, seconds = (8192, 1 << 28, 30) if gpu else (512, 1 << 25, 2)
    a, b = torch.randn(2, side, side, device=device).to(torch.half if gpu else torch.float)
    first, differs = a @ b, []

    def multiply() -> None:
        products = [a @ b for _ in range(4)]
        differs.append(not all(torch.equal(one, first) for one in products))

    def copies(source: Any) -> float:
        target = torch.empty(size, dtype=torch.uint8, device=device)
        return size * rate(lambda: target.copy_(source)[0].item(), 2) / 1e9

    found = {"matmul": 4 * 2 * side**3 * rate(multiply, seconds) / 1e12, "mismatches": sum(differs)}
    found["copy_on_device"] = copies(torch.ones(size, dtype=torch.uint8, device=device))
    if gpu:
        found["copy_from_host"] = copies(torch.ones(size, dtype=torch.uint8).pin_memory())
    return found


def torch_reduce(index: int, place: Any, key: str, first: int, ranks: int, size: int) -> float:
    torch, device = torch_device(index)
    dist, limit = torch.distributed, timedelta(seconds=TEST_SECONDS)
    store = dist.PrefixStore(key, dist.TCPStore(*place, is_master=False, timeout=limit))
    backend = "gloo" if device == "cpu" else "nccl"
    dist.init_process_group(backend, store=store, rank=first + index, world_size=ranks)
    data = torch.ones(size // 4, device=device)
    dist.all_reduce(data)
    if not data.min().item() == data.max().item() == ranks:
        raise ArithmeticError("the all-reduce gave a wrong sum")
    data.zero_()
    began, steps = time.monotonic(), 0
    while not data[0].item():  # The sum tells every rank to stop at the same step.
        data[:1].fill_(float(time.monotonic() - began > 2))
        dist.all_reduce(data)
        steps += 1
    each_second = steps / (time.monotonic() - began)
    store.set(f"done/{first + index}", "")
    store.wait([f"done/{rank}" for rank in range(ranks)])
    return bus_bandwidth(size, each_second, ranks)


def say_alone(figures: list[dict[str, float]]) -> None:
    """A node is as good as its worst device."""
    for test in figures[0]:
        values = [one[test] for one in figures]
        worst = max(values) if test == "mismatches" else min(values)
        say(test, value=worst, device=values.index(worst))


def with_torch() -> None:
    torch = import_module("torch")
    nodes, rank, host, port = ASKED["nodes"], 0, "127.0.0.1", 0
    if nodes > 1:
        rank, port = int(os.environ["NODE_RANK"]), int(os.environ["MASTER_PORT"])
        host = os.environ["MASTER_ADDR"]
    limit = timedelta(seconds=4 * TEST_SECONDS)
    store = torch.distributed.TCPStore(host, port, is_master=rank == 0, timeout=limit)
    each = ASKED["devices"] or 1

    def reduce(test: str, key: str, first: int, ranks: int, **fields: Any) -> float:
        size = fields["bytes"] = ASKED[test]
        try:
            value = min(apart(torch_reduce, each, (host, store.port), key, first, ranks, size))
        except (RuntimeError, TimeoutError) as error:
            say(test, error=str(error), **fields)
            return 0.0
        say(test, value=value, **fields)
        return float(value)

    def gathered(key: str, value: Any) -> list[Any]:
        store.set(f"{key}/{rank}", json.dumps(value))
        return [json.loads(store.get(f"{key}/{other}")) for other in range(nodes)]

    best = None
    gathered("here", None)
    try:
        # This process never starts CUDA, which does not survive a fork.
        (found,) = apart(lambda _: torch.cuda.device_count() if ASKED["devices"] else 0, 1)
        say_devices(found, f"PyTorch {torch.__version__}")
        if found == ASKED["devices"]:
            say_alone(apart(torch_alone, each))
            best = -1.0
    except (RuntimeError, TimeoutError) as error:
        say("matmul", error=str(error))
    if best is not None and each > 1:
        reduce("all_reduce_node", f"node/{rank}", 0, each)
    met: set[frozenset[int]] = set()
    for turn in range(ROUNDS):
        every = gathered(f"round/{turn}", [NAME, best])
        able = {other: so_far for other, (_, so_far) in enumerate(every) if so_far is not None}
        for pair in partners(able, met):
            met.add(frozenset(pair))
            if rank in pair:
                side, key = pair.index(rank), f"pair/{turn}/{pair[0]}"
                peer = every[pair[1 - side]][0]
                value = reduce("all_reduce_pair", key, side * each, 2 * each, peer=peer)
                best = max(able[rank], value)
    store.set(f"left/{rank}", "")
    if rank == 0:  # It keeps the store.
        store.wait([f"left/{other}" for other in range(nodes)])


def with_jax() -> None:
    jax, numpy = import_module("jax"), import_module("numpy")
    if ASKED["nodes"] > 1:
        jax.distributed.initialize()
    local = jax.local_devices()
    # Some chips show as two devices.
    chips = {tuple(one.coords) for one in local if one.platform == "tpu"}
    say_devices(len(chips), f"JAX {jax.__version__}")
    side, size, seconds = (8192, 1 << 28, 10) if chips else (256, 1 << 22, 1)
    host = numpy.ones(size, numpy.uint8)
    square = numpy.random.default_rng(0).normal(size=(side, side)).astype(jax.numpy.bfloat16)
    product, bump = jax.jit(lambda a: a @ a), jax.jit(lambda a: a + 1)

    def alone(device: Any) -> dict[str, float]:
        a, held = jax.device_put(square, device), jax.device_put(host, device)
        first, differs = product(a), []

        def multiply() -> None:
            same = [(product(a) == first).all() for _ in range(4)]
            differs.append(not all(same))

        def copies(step: Any) -> float:
            return size * rate(lambda: step().block_until_ready(), seconds / 5) / 1e9

        return {
            "matmul": 4 * 2 * side**3 * rate(multiply, seconds) / 1e12,
            "mismatches": sum(differs),
            "copy_on_device": copies(lambda: bump(held)),
            "copy_from_host": copies(lambda: jax.device_put(host, device)),
        }

    test, ranks = "matmul", jax.device_count()
    try:
        say_alone([alone(one) for one in local])
        if ranks > 1:
            test = "all_reduce_slice" if ASKED["nodes"] > 1 else "all_reduce_node"
            total = jax.pmap(lambda part: jax.lax.psum(part, "all"), "all")
            ones = numpy.ones((len(local), ASKED[test] // 4), numpy.float32)
            data = total(ones).block_until_ready()
            if any((numpy.asarray(one.data) != ranks).any() for one in data.addressable_shards):
                raise ArithmeticError("the all-reduce gave a wrong sum")
            total(data).block_until_ready()
            began = time.monotonic()
            for _ in range(20):
                total(data).block_until_ready()
            value = bus_bandwidth(ASKED[test], 20 / (time.monotonic() - began), ranks)
            say(test, value=value, bytes=ASKED[test])
    except Exception as error:
        say(test, error=cause(error))


if __name__ == "__main__":
    ASKED.update(json.loads(os.environ[SETTINGS]))
    try:
        with_jax() if ASKED["jax"] else with_torch()
    except Exception as failure:
        say("start", error=cause(failure))
        raise
