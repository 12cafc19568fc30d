"""`--help`: the commands by task, each with examples. Typer's own pages show Python's types."""

import inspect
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

TASKS = {
    "Start a fleet": {
        "init": ["my-fleet --cloud aws", "my-fleet --backend s3://acme-state"],
        "import": ["cluster.yaml", "hyperpod:my-cluster --region us-west-2"],
        "validate": ["fleet.yaml"],
        "doctor": ["fleet.yaml"],
    },
    "Choose hardware": {
        "catalog": ["show h100", ""],
        "catalog show": ["h100", "v5p-128", "ml.p5.48xlarge"],
        "catalog machines": ["g6e"],
        "where": ["h100", "h100 --cloud aws --region us-west-2"],
        "find": ["h100 --count 32 --days 10", "v6e --count 64 --days 7 --region us-east5"],
        "slots": ["h100", "ml.p5.48xlarge", "fleet.yaml train/h100"],
        "cost": ["fleet.yaml"],
    },
    "Change a fleet": {
        "diff": ["deployed.yaml fleet.yaml"],
        "preview": ["fleet.yaml", "fleet.yaml --out plan.json"],
        "up": [
            "fleet.yaml --sandbox",
            "fleet.yaml --allow-loss train/h100",
            "fleet.yaml --plan plan.json --yes",
        ],
        "destroy": ["fleet.yaml"],
    },
    "Run jobs": {
        "job": [
            "fleet.yaml train/h100 --team vision --gpus 4 --time-limit 6h",
            "fleet.yaml train/h100 --team language --nodes 2 -- torchrun train.py",
        ],
        "queue": ["fleet.yaml --team vision", "fleet.yaml --context research-train-vision"],
        "why": ["fleet.yaml my-job"],
    },
    "Watch and repair": {
        "status": ["fleet.yaml", "fleet.yaml --check --within 3d"],
        "burn-in": ["fleet.yaml train/h100", "fleet.yaml train/h100 --print"],
        "nodes": ["fleet.yaml train/h100"],
        "node": ["reboot fleet.yaml i-0123456789abcdef0"],
        "node replace": ["fleet.yaml i-0123456789abcdef0"],
        "node reboot": ["fleet.yaml i-0123456789abcdef0"],
        "node report": ["fleet.yaml gke-main-b200-1a2b --fault xid"],
        "node upgrade": ["fleet.yaml train/h100 --allow-loss train/h100"],
        "heal": ["fleet.yaml"],
        "expire": ["fleet.yaml"],
        "refresh": ["fleet.yaml"],
    },
    "Account for capacity": {
        "record": ["fleet.yaml"],
        "usage": ["fleet.yaml --month 2026-12", "fleet.yaml --html usage.html"],
        "metrics": ["fleet.yaml"],
    },
    "Work with other tools": {
        "outputs": ["fleet.yaml --json", "fleet.yaml --team vision"],
        "schema": ["", "--outputs"],
        "sandbox": ["inject preempt sweep"],
        "sandbox run": ["-- pulumi preview"],
        "sandbox inject": ["preempt sweep", "stockout train/h100"],
    },
}
"""Each command's examples, less the command itself. The list of commands shows the first."""

_STATUSES = [
    ("0", "Done."),
    ("1", "Pulumi or the cloud failed, or a check did not pass."),
    ("2", "Bad input. Nothing was changed."),
    ("3", "The change would lose capacity or data, and that was not allowed."),
    ("4", "The fleet is over its budget."),
    ("5", "`status --check` found something that needs you, or a node did not pass `burn-in`."),
]


def examples(command: str) -> list[str]:
    own = next((task[command] for task in TASKS.values() if command in task), [])
    return [f"accelfleet {command} {arguments}".rstrip() for arguments in own]


class _Pages:
    def get_usage(self, ctx: Any) -> str:
        words = [str(p.metavar) for p in ctx.command.params if isinstance(p, TyperArgument)]
        # What follows `--` is not read for options.
        words.insert(len(words) - any("-- " in word for word in words), "[OPTIONS]")
        if isinstance(ctx.command, TyperGroup):
            words.append("[COMMAND]" if ctx.command.invoke_without_command else "COMMAND")
        return f"Usage: {ctx.command_path} {' '.join(words)}"

    def get_help(self, ctx: Any) -> str:
        page, path = ctx.make_formatter(), _path(ctx)
        page.write(f"{self.get_usage(ctx)}\n\n")
        page.write_text(inspect.cleandoc(ctx.command.help))
        if own := examples(path):
            with page.section("Examples" if own[1:] else "Example"):
                page.write("".join(f"  {line}\n" for line in own))
        if isinstance(ctx.command, TyperGroup):
            _list_commands(page, path, ctx.command.commands)
        parameters = ctx.command.get_params(ctx)
        sections = {
            "Arguments": [(p.metavar, p.help) for p in parameters if isinstance(p, TyperArgument)],
            "Options": [_option(p) for p in parameters if not isinstance(p, TyperArgument)],
            "Exit status": [] if path else _STATUSES,
        }
        for title, rows in sections.items():
            if rows:
                with page.section(title):
                    page.write_dl(rows)
        return str(page.getvalue()).rstrip("\n")


class _Command(_Pages, TyperCommand):
    pass


class _Group(_Pages, TyperGroup):
    pass


def use_on(app: typer.Typer) -> None:
    """Give these pages to an app, and to every command and group in it."""
    app.info.cls = _Group
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        assert group.typer_instance
        use_on(group.typer_instance)


def _path(ctx: Any) -> str:
    return f"{_path(ctx.parent)} {ctx.info_name}".strip() if ctx.parent else ""


def _option(option: Any) -> tuple[str, str]:
    flags = ", ".join(sorted(option.opts, key=len))
    return flags if option.is_flag else f"{flags} {option.metavar}", option.help


def _list_commands(page: Any, path: str, commands: Any) -> None:
    width = max(map(len, commands))
    for title, names in ({"Commands": commands} if path else TASKS).items():
        with page.section(title):
            for name in filter(commands.get, names):
                summary = commands[name].short_help or commands[name].help.splitlines()[0]
                page.write(f"  {name:{width}}  {summary}\n")
                page.write(f"  {'':{width}}    {examples(f'{path} {name}'.strip())[0]}\n")
