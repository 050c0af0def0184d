import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import api_page, simulator

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
PAGES += sorted((ROOT / "docs").rglob("*.md"))
TEXTS = {page: page.read_text("utf-8") for page in PAGES}


def test_the_api_reference_is_current():
    assert TEXTS[api_page.PAGE] == api_page.text(), "run python -m tests.api_page"


def test_no_page_is_empty():
    assert [page for page in PAGES if not TEXTS[page].startswith("# ")] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", TEXTS[page], re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_links_lead_somewhere_and_every_page_is_linked():
    links = {
        ((page.parent / (path or page.name)).resolve(), anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", TEXTS[page])
    }
    assert [path for path, _ in links if not path.exists()] == []
    assert [link for link in links if link[1] and link[1] not in anchors_of(link[0])] == []
    assert set(PAGES[1:]) - {path for path, _ in links} == set()


def programs():
    """A page's blocks make one program, but for a named file, which is a PyTorch script."""
    for page in PAGES:
        blocks = re.findall(r"```python\n(.*?)```", TEXTS[page], re.S)
        scripts = [each for each in blocks if re.match(r"# \w+\.py\n", each)]
        name = str(page.relative_to(ROOT))
        for script in scripts:
            yield pytest.param(script, ["-m", "gpu_tensor", "run"], id=f"{name}:script")
        if code := "".join(each for each in blocks if each not in scripts):
            yield pytest.param(code, [], id=name)


@pytest.mark.simulator
@pytest.mark.parametrize(("code", "runner"), list(programs()))
def test_python_blocks_run_and_print_what_they_say(code, runner, tmp_path):
    needs_gpu = 'device="cuda"' in code and "simulator.install" not in code
    environment = simulator.child_environment() if needs_gpu else dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), environment.get("PYTHONPATH", "")])
    (tmp_path / "page.py").write_text(code, "utf-8")
    command = [sys.executable, *runner, "page.py"]
    finished = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    printed = iter(finished.stdout.splitlines())  # each search goes on from the last match
    promised = re.findall(r"print\(.*\)  # (.*)", code)
    assert [line for line in promised if line not in printed] == []
