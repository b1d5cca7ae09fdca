"""The `edgeface` command. A subcommand's module is loaded only when it is called."""

from __future__ import annotations

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .. import __version__
from ..errors import EdgefaceError, explain, explained_imports, redact

_COMMANDS = {
    "detect": ("edgeface.cli.detect", "find faces or people in pictures, videos, cameras and streams"),
    "export": ("edgeface.converters.cli", "turn a checkpoint or a rival's weights into a model file"),
    "build": ("edgeface.cli.build", "build a TensorRT engine, into a file or the cache"),
    "bench": ("edgeface.cli.bench", "measure latency from frame to boxes on this machine"),
    "eval": ("edgeface.cli.evaluate", "score a model on a labelled set"),
    "train": ("edgeface.cli.train", "train or fine-tune a model"),
    "doctor": ("edgeface.cli.doctor", "check this machine, and say how to mend what it lacks"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    logging.basicConfig(format="edgeface: %(message)s")
    try:
        with explained_imports():
            options = _parser(arguments[0] if arguments else "").parse_args(arguments)
            status: int = options.run(options)
            sys.stdout.flush()
            return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (EdgefaceError, ImportError, OSError) as error:
        print(f"edgeface: error: {explain(error)}", file=sys.stderr)
        return 1


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = _Parser(prog="edgeface", description="Faces, masks and people in camera frames.")
    parser.add_argument("--version", action="version", version=f"edgeface {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        if name == chosen:
            module = import_module(module_name)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
