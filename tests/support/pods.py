"""The pods of a printed job as real processes on loopback, run in the order that a kubelet keeps.

That order is from pkg/kubelet/kuberuntime: a sidecar gets SIGTERM once the program has ended, and
a container's preStop hook runs only if Kubernetes stops it while it runs.
"""

import os
import random
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from support.printed import pod_of, started


class Pod:
    def __init__(self, pods, index, part, folder, variables):
        self._pods, self._place, self._variables = pods, (index, part), variables
        self.folder, self.processes = folder, {}
        self._spec = pod_of(pods.manifest)["spec"]
        self._stopping = False
        self._kubelet = threading.Thread(target=self._run)
        self._kubelet.start()

    def _start(self, container, command=None):
        own, env = started(
            self._pods.manifest, *self._place, container, self._pods.ip(*self._place)
        )
        env = {name: self._pods.resolved(value) for name, value in env.items()}
        path = f"{Path(sys.executable).parent}:{os.defpath}"
        with (self.folder / container["name"]).open("a") as log:
            return subprocess.Popen(
                [word.replace("/dev/shm", str(self.folder)) for word in command or own],
                env=env | {"PATH": path} | self._variables,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _run(self):
        sidecars = []
        for container in [*self._spec.get("initContainers", []), *self._spec["containers"]]:
            if self._stopping:
                break
            process = self.processes[container["name"]] = self._start(container)
            if container.get("restartPolicy") == "Always":
                sidecars.append(process)
            elif process.wait():
                break
        for process in sidecars:
            process.terminate()
            process.wait()

    def log(self, container="main"):
        path = self.folder / container
        return path.read_text() if path.exists() else ""

    def restart_sidecar(self):
        """As after a crash."""
        (sidecar,) = (one for one in self._spec["initContainers"] if "restartPolicy" in one)
        self.processes["crashed"] = self.processes[sidecar["name"]]
        self.processes["crashed"].kill()
        self.processes[sidecar["name"]] = self._start(sidecar)

    def evict(self):
        self._stopping = True
        if "main" not in self.processes:
            return list(self.processes.values())[-1].terminate()
        (main,) = self._spec["containers"]
        if hook := main.get("lifecycle", {}).get("preStop"):
            assert self._start(main, hook["exec"]["command"]).wait() == 0
        return self.processes["main"].terminate()

    def signal(self, number):
        """SIGSTOP stands for a node that has gone without closing any connection."""
        self._stopping = True
        for process in list(self.processes.values()):
            with suppress(ProcessLookupError):
                if process.returncode is None:
                    os.killpg(process.pid, number)

    def statuses(self, seconds=60):
        """Each container's exit status, once the pod has ended."""
        self._kubelet.join(seconds)
        assert not self._kubelet.is_alive(), {name: self.log(name) for name in self.processes}
        return {name: process.wait() for name, process in self.processes.items()}


class Pods:
    """Leaving the `with` block kills what still runs."""

    def __init__(self, manifest, folder):
        self.manifest, self._folder, self._made = manifest, folder, []
        draw = random.SystemRandom().randrange
        self._network = f"127.{draw(1, 255)}.{draw(255)}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self._made:
            pod.signal(signal.SIGKILL)
            pod.statuses()

    def ip(self, index, part=0):
        return f"{self._network}.{100 * int(part) + int(index) + 1}"

    def resolved(self, text):
        """With addresses for the names that the cluster's DNS gives to pods."""
        name = self.manifest["metadata"]["name"]
        part = r"-\w+-(?P<part>\d+)" if self.manifest["kind"] == "JobSet" else ""
        host = rf"{name}{part}-(?P<index>\d+)\.{name}"
        return re.sub(host, lambda found: self.ip(**found.groupdict()), text)

    def start(self, index, part=0, **variables):
        folder = self._folder / f"pod{len(self._made)}"
        folder.mkdir()
        self._made.append(Pod(self, index, part, folder, variables))
        return self._made[-1]
