import re
import shlex

from support import ROOT, run_python

README = (ROOT / "README.md").read_text()


def test_the_first_command_finds_the_face(cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    command = re.search(r"^pip install .* && edgeface (.*)$", README, re.MULTILINE)[1]
    status, out, _ = cli(*shlex.split(command))
    assert status == 0 and ": 1 face" in out


def test_the_first_program_finds_the_face():
    out, _ = run_python(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1])
    assert len(out.splitlines()) == 1


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
