import os
import subprocess
import sys

import pytest
from support import REPO

RELEASE = "9449f4a"  # 1.0.0


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The released source, from Git, with a program that runs it in `bin/amq`."""
    top = tmp_path_factory.mktemp("release")
    tar = subprocess.run(["git", "-C", REPO, "archive", RELEASE, "amq", "docs/commands.md"], capture_output=True)
    if tar.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this clone lacks the commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", top], input=tar.stdout, check=True)
    (top / "bin").mkdir()
    (top / "bin/amq").write_text(
        f"#!{sys.executable}\nimport sys\nsys.path.insert(0, {str(top)!r})\nfrom amq.cli import main\nmain()\n"
    )
    (top / "bin/amq").chmod(0o755)
    return top
