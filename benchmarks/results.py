"""The file that a run writes. It is saved after every case, so a run cut short loses nothing."""

import json
import os
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMITTED = ROOT / "benchmarks" / "results"
LATEST = ROOT / "build" / "benchmarks"
MOST_LOAD = 0.5  # the load average for each core


def path_of(device, folder):
    return Path(folder, re.sub(r"[^a-z0-9]+", "-", device.lower()).strip("-") + ".json")


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def _text(run):
    """With a line for each item of a list, so that `grep` finds a case's figures."""

    def entry(key, value):
        if not isinstance(value, list):
            return f' "{key}": {json.dumps(value, allow_nan=False)}'
        items = ",\n  ".join(json.dumps(item, allow_nan=False) for item in value)
        return f' "{key}": [\n  {items}\n ]'

    return "{\n" + ",\n".join(entry(*pair) for pair in run.items()) + "\n}\n"


def save(run, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_suffix(".partial")
    staged.write_text(_text(run), encoding="utf-8")
    staged.replace(path)


def load_average():
    return os.getloadavg()[0] / os.cpu_count() if hasattr(os, "getloadavg") else None


def is_disturbed(run):
    """Other work can slow PyTorch's CPU threads a thousandfold, which would flatter us."""
    return run["device"] == "cpu" and (run["load"] or 0) > MOST_LOAD


def is_fit_to_commit(run):
    """Only a whole run, on a real device and beside PyTorch, replaces the committed one."""
    is_whole = run["scope"] == "full" and run["complete"] and not run["simulated"]
    return is_whole and "torch" in run["versions"] and not is_disturbed(run)


def commit(path, folder=COMMITTED):
    """Copies a run and its chart to the committed results."""
    folder.mkdir(exist_ok=True)
    for each in (path, path.with_suffix(".png")):
        shutil.copyfile(each, folder / each.name)
    return folder / path.name
