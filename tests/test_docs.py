"""The manual is current, its links lead somewhere, and its examples run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bidsapp.cli.config import read_config
from bidsapp.cli.groups import OPTIONS
from bidsapp.cli.reference import pages
from bidsapp.simulate import simulate_dataset
from bidsapp.stages import STAGES

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def pages_with(language):
    # The architecture page shows fragments of a stage.
    return [page for page in PAGES if examples(page, language) and "architecture" not in page]


@pytest.mark.parametrize("name", ["options.md", "outputs.md"])
def test_generated_pages_are_fresh(name):
    assert PAGES[f"docs/{name}"] == pages()[name], "Run: python -m bidsapp.cli.reference docs"


def test_the_readme_leads_to_every_page_and_every_stage_has_one():
    linked = set(re.findall(r"\]\((docs/[^)#]+)", PAGES["README.md"]))
    assert linked >= PAGES.keys() - {"README.md"}
    assert linked >= {f"docs/stages/{stage.name}.md" for stage in STAGES}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES)
def test_the_flags_of_stages_that_a_page_names_exist(page):
    stages = "|".join(stage.name for stage in STAGES)
    assert set(re.findall(rf"--(?:{stages})-[a-z-]*[a-z]", PAGES[page])) <= OPTIONS.keys()


@pytest.mark.parametrize("page", pages_with("toml"))
def test_configuration_examples_are_accepted(page, tmp_path):
    for text in examples(page, "toml"):
        (path := tmp_path / "example.toml").write_text(text, encoding="utf-8")
        assert any(read_config(path))


@pytest.fixture(scope="module")
def coarse_demo(tmp_path_factory):
    return simulate_dataset(tmp_path_factory.mktemp("manual") / "bids", voxel_size=10)


@pytest.fixture
def run_script(coarse_demo, tmp_path):
    """Run a script as a reader would, beside the demo's dataset."""
    shutil.copytree(coarse_demo, tmp_path / "demo" / "bids", copy_function=os.link)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, run_script):
    run_script(sys.executable, "-c", "\n".join(examples(page, "python")))


@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with("sh"))
def test_shell_examples_run(page, run_script):
    run_script("bash", "-e", "-c", "\n".join(examples(page, "sh")))
