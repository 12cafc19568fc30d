"""Gathers a job's pods before their programs start, and says at the end whether one was lost.

It runs beside the program, on any Python from 3.7. Each pod keeps a connection to the first.
When a program ends, the first pod calls the roll, once. A pod that is gone, or that Kubernetes
is stopping, does not answer, and all the others then exit with the status LOST.
"""

from __future__ import annotations

import asyncio
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

PORT, ANSWER_SECONDS = 29502, 10
BROKEN = (OSError, ValueError, asyncio.TimeoutError)


class _Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        # A cloud's network drops an idle connection, and a dead node never closes one.
        raw = writer.get_extra_info("socket")
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15)

    def say(self, line: str) -> None:
        self.writer.write(f"{line}\n".encode())

    async def hear(self, seconds: float | None = None) -> str:
        with suppress(*BROKEN):
            return (await asyncio.wait_for(self.reader.readline(), seconds)).decode().strip()
        return ""


class _Pod:
    def __init__(self, notes: Path) -> None:
        self.go, self.stopped = notes / "go", notes / "stopped"
        self.hosts, self.count = os.environ["FIRST_TWO"].split(), int(os.environ["PODS"])
        self.name = os.environ.get("SLICE", "0") + "-" + os.environ["INDEX"]
        self.first = self.name == "0-0"
        self.arrived: dict[str, _Link] = {}
        self.ended = asyncio.get_running_loop().create_future()

    async def greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = _Link(reader, writer)
        job, _, name = (await link.hear(ANSWER_SECONDS)).partition(" ")
        if job == self.hosts[0] and self.go.exists():
            link.say("running")
        elif job == self.hosts[0] and self.first:
            self.arrived[name] = link
            return
        writer.close()

    async def gather(self) -> list[_Link]:
        """Wait for all the pods. Give up if their programs run on without this one."""
        pause, alone_in = 1 + self.count / 100, float(os.environ["REJOIN_SECONDS"])
        while alone_in > 0:
            links = [one for one in self.arrived.values() if not one.reader.exception()]
            links = [one for one in links if not one.reader.at_eof()]
            if len(links) == self.count - 1:
                for link in links:
                    link.say("go")
                return links
            with suppress(*BROKEN):
                other = asyncio.open_connection(self.hosts[1 if self.first else 0], PORT)
                link = _Link(*await asyncio.wait_for(other, ANSWER_SECONDS))
                link.say(f"{self.hosts[0]} {self.name}")
                answer = await link.hear(ANSWER_SECONDS if self.first else None)
                if answer == "go":
                    return [link]
                link.writer.close()
                alone_in -= pause if answer == "running" else 0
            await asyncio.sleep(pause)
        return []

    async def all_answer(self, links: list[_Link]) -> bool:
        """Wait until a program ends or a connection breaks, and then take part in the roll call."""
        heard = [asyncio.ensure_future(link.hear()) for link in links]
        await asyncio.wait([self.ended, *heard], return_when="FIRST_COMPLETED")
        if self.stopped.exists():
            return False
        for link in links:
            link.say("here")
        await asyncio.wait(heard, timeout=ANSWER_SECONDS * (1 if self.first else 2))
        if not all(one.done() and one.result() == "here" for one in heard):
            return False
        if not self.first:
            return await links[0].hear(2 * ANSWER_SECONDS) == "all"
        for link in links:
            link.say("all")
        return True

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.ended.cancel)
        await asyncio.start_server(self.greet, os.environ["POD_IP"], PORT, backlog=self.count)
        print(f"Waiting until all {self.count} pods are here.")
        gathered, patience = loop.create_task(self.gather()), float(os.environ["WAIT_SECONDS"])
        await asyncio.wait([self.ended, gathered], timeout=patience, return_when="FIRST_COMPLETED")
        links = [] if gathered.cancel() else gathered.result()
        if self.ended.done():
            return 0
        self.go.touch()
        print("All are here." if links else "They did not all come, so this pod starts alone.")
        lost = bool(links) and not await self.all_answer(links)
        for link in [*links, *self.arrived.values()]:
            link.writer.close()
        await asyncio.wait([self.ended])
        if lost and not self.stopped.exists():
            print("Another pod was lost, so a failure of this one is not counted.")
            return int(os.environ["LOST"])
        return 0


async def main() -> int:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    return await _Pod(Path(sys.argv[1])).run()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
