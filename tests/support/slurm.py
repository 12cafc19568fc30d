"""A real Slurm cluster on loopback, whose nodes are as large as a fleet's Slurm pools say."""

import getpass
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from support.kube import eventually, free_port
from support.tools import unpacked

_SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
KillWait=1
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
PluginDir={plugins}
GresTypes=gpu
"""


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        self.usr = usr = unpacked("slurm") / "usr"
        (self.plugins,) = usr.glob("lib/*/slurm-wlm")
        self.env = {
            "PATH": f"{usr}/bin:{folder}:{os.defpath}",
            "LD_LIBRARY_PATH": f"{self.plugins}:{self.plugins.parent}",
            "SLURM_CONF": str(folder / "slurm.conf"),
        }

    def run(self, *argv, check=True, **options):
        options |= {"env": self.env, "cwd": self.folder, "capture_output": True, "text": True}
        ran = subprocess.run(argv, timeout=120, **options)
        assert not (check and ran.returncode), ran.stderr
        return ran

    def submit(self, script):
        return self.run("sbatch", "--parsable", input=script).stdout.strip()

    def field(self, job, name):
        return self.run("squeue", "-h", "-t", "all", "-j", job, "-O", f"{name}:99").stdout.strip()

    def log(self, job):
        path = self.folder / f"slurm-{job}.out"
        return path.read_bytes().decode() if path.exists() else ""

    def finish(self, script):
        """Run a script to its end, and give its state and its log."""
        job = self.submit(script)
        eventually(lambda: self.field(job, "State") in ("COMPLETED", "FAILED"), 120)
        return self.field(job, "State"), self.log(job)

    def clear(self):
        self.run("scancel", "--me")
        eventually(lambda: not self.run("squeue", "-h").stdout, 120)


@contextmanager
def slurm_cluster(folder, pools):
    """`pools` gives each partition's machine, its number of nodes, and whether it has GRES."""
    user, host = getpass.getuser(), socket.gethostname().partition(".")[0]
    slurm = Slurm(folder)
    lines = [
        _SETTINGS.format(
            folder=folder, plugins=slurm.plugins, host=host, port=free_port(), user=user
        )
    ]
    devices, nodes = [], []
    for partition, (machine, count, gres) in pools.items():
        own = [f"{partition}-{index}" for index in range(count)]
        gpus, threads = machine.accelerator.per_node if gres else 0, machine.threads_per_core
        for node in own:
            lines.append(
                f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} "
                f"Sockets=1 CoresPerSocket={machine.vcpus // threads} ThreadsPerCore={threads} "
                f"RealMemory={machine.memory_mib}" + (f" Gres=gpu:{gpus}" if gpus else "")
            )
            for index in range(gpus):
                (device := folder / f"{node}-nvidia{index}").symlink_to(os.devnull)
                devices.append(f"NodeName={node} Name=gpu File={device} Flags=nvidia_gpu_env")
        lines.append(f"PartitionName={partition} Nodes={','.join(own)} State=UP")
        nodes += own
    (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
    (folder / "gres.conf").write_text("\n".join(devices) + "\n")
    step = folder / "slurmstepd"
    for name in ("slurmctld", "slurmd", "slurmstepd"):  # Under other names they count no GPUs.
        (folder / name).symlink_to(next((slurm.usr / "sbin").glob(f"{name}*")))
    with ExitStack() as running:
        for argv in (
            ["slurmctld", "-D"],
            *(["slurmd", "-D", "-N", node, "-d", step] for node in nodes),
        ):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            daemon = running.enter_context(subprocess.Popen(argv, env=slurm.env, **quiet))
            running.callback(daemon.terminate)
        idle = ("sinfo", "-h", "-N", "-t", "idle", "-o", "%N")
        eventually(lambda: len(slurm.run(*idle, check=False).stdout.split()) == len(nodes), 30)
        running.callback(slurm.clear)
        yield slurm
