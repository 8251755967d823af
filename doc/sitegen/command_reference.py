"""The command reference, in Markdown, from the Typer application."""

from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from rollick.cli import app


def command_reference() -> str:
    """Return a section for each command."""
    return "\n".join(_sections(get_command(app), "rollick"))


def _sections(command: Any, name: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, inner in command.commands.items():
            yield from _sections(inner, f"{name} {word}")
        return
    context = command.context_class(command)
    usage, rows = [name], []
    for parameter in command.params:
        if getattr(parameter, "hidden", False):
            continue
        label, meaning = parameter.get_help_record(context)
        if parameter.param_type_name == "argument":
            label = parameter.metavar or parameter.name.upper()
            usage.append(label if parameter.required else f"[{label}]")
        elif parameter.required:
            usage.append(label)
        # Help is plain text, in which the terminal's notes follow two spaces.
        meaning, _, notes = meaning.partition("  [")
        notes = f" [{notes[0].upper()}{notes[1:-1]}]{{.takes}}" if notes else ""
        cells = f"`{label}`", meaning.replace("<", r"\<").replace("*", r"\*") + notes
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n")
    yield (
        f"## {name}\n\n{command.help}\n\n```text\n{' '.join(usage)} [OPTIONS]\n```\n\n"
        f"| Argument | Meaning |\n|---|---|\n{''.join(rows)}"
    )
