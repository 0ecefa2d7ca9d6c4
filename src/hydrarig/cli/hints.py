"""What may come next on the command line, for tab completion and for --help."""

import io
import itertools
import re
import textwrap
from argparse import Namespace
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from typing import Any

from hydra.plugins.completion_plugin import CompletionPlugin

from hydrarig.cli.main import VERBS
from hydrarig.engine.disk import children
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.results import Store
from hydrarig.launch.compose import Composed, Composer, parse_flags
from hydrarig.launch.overrides import parse_overrides
from hydrarig.report.summaries import label

# Hydra's script hands candidates to `compgen -W`, which would run any $(...) among them.
_INERT = re.compile(r"[\w+~@%:,./=-]+")
_FLAGS = ("--multirun", "--config-dir", "--cfg", "--info", "--help", "--hydra-help")
_BUILDING_BLOCKS = ("hydra", "stages", "control", "demonstrator")  # only files include these
_PLUGIN_GROUPS = ("hydra/launcher", "hydra/sweeper")


def completions(line: str) -> list[str]:
    """The candidates for the last word of a command line."""
    _, *words = line.split()
    word = words.pop() if words and not line[-1].isspace() else ""
    found = [] if words else list(VERBS)
    # A line that is wrong so far has no candidates, and its message would garble the prompt.
    with suppress(UserError, OSError, ImportError, SystemExit), redirect_stderr(io.StringIO()):
        after_verb = words and words[0] in VERBS
        found += _after_verb(words, word) if after_verb else _overrides(words, word)
    return sorted({one for one in found if one.startswith(word) and _INERT.fullmatch(one)})


def describe_groups(flags: Namespace) -> str:
    """Each config group as it is typed, with its options."""
    composer = Composer(flags)
    return "\n".join(
        textwrap.fill(
            f"{group}: {', '.join(options)}", 100, initial_indent="  ", subsequent_indent="      "
        )
        for group, options in _groups(composer, composer.compose([], skip_missing=True)).items()
    )


def _groups(composer: Composer, composed: Composed) -> dict[str, list[str]]:
    """A group that the config does not choose from has a + in front, as Hydra demands."""
    groups: dict[str, list[str]] = defaultdict(list)
    for path in composer.options(""):
        chosen = [group for group in composed.choices if path.startswith(f"{group}/")]
        group = max(chosen, key=len, default=path.partition("/")[0])
        if "/" in path and group not in _BUILDING_BLOCKS and not composer.is_foreign(group):
            groups[group if chosen else f"+{group}"].append(path.removeprefix(f"{group}/"))
    return groups | {group: composer.options(group) for group in _PLUGIN_GROUPS}


def _after_verb(words: list[str], word: str) -> list[str]:
    with redirect_stdout(usage := io.StringIO()), suppress(SystemExit):
        import_module(f"hydrarig.cli.{words[0]}").main(["--help"])
    if word.startswith("-"):
        return re.findall(r"--[a-z][a-z-]*", usage.getvalue())
    if option := re.search(rf"\[{re.escape(words[-1])}\s+(?:\{{(.*?)\}})?", usage.getvalue()):
        return (option[1] or "").split(",")  # with no candidate, the shell offers files
    store = dict(itertools.pairwise(words)).get("--store", "outputs")
    return [] if words[0] == "import" else children(Store.at(store).runs)


def _overrides(words: list[str], word: str) -> list[str]:
    if word.startswith("-"):
        return list(_FLAGS)
    flags = parse_flags(words)
    composer = Composer(flags)
    # Of a sweep, the first value stands for the rest.
    typed = [re.sub(r"^([^\[{(]*?),.*", r"\1", line) for line in flags.overrides]
    overrides = [one for one in parse_overrides(typed) if not one.is_sweep_override()]
    composed = composer.compose(overrides, skip_missing=True)
    groups = _groups(composer, composed)
    key, equals, value = word.partition("=")
    *parents, _ = key.lstrip("+~").split(".")
    node: Any = composed.tree
    for parent in parents:
        node = node.get(parent) if isinstance(node, dict) else None
    prefix = key[: key.rfind(".") + 1]
    settings = (
        {f"{prefix}{name}": item for name, item in node.items()} if isinstance(node, dict) else {}
    )
    if not equals:
        keys = [name + ("." if isinstance(item, dict) else "=") for name, item in settings.items()]
        return keys + [f"{group}=" for group in groups]
    earlier, comma, last = value.rpartition(",")
    if key in groups:
        values = groups[key]
    elif key == "target":
        values = [name for name, stage in composed.tree.get("stages", {}).items() if stage]
    elif last.startswith((".", "/")):
        values = CompletionPlugin.complete_files(last)
    elif isinstance(settings.get(key), bool):
        values = ["false", "true"]
    else:
        values = [label(settings[key])] if key in settings else []
    return [f"{key}={earlier}{comma}{one}" for one in values]
