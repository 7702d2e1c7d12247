"""Lay a layer's package out as an installer does, in a folder that only one project's commands see."""

import re
import tomllib

from support import REPO


def lay_out(folder, name, module, files):
    metadata = folder / f"{module}-0.1.0.dist-info"
    files = files | {
        metadata / "METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: 0.1.0\n",
        metadata / "entry_points.txt": f"[amq.layers]\n{name} = {module}\n",
    }
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content)


def install(project, name, module, files):
    folder = project.path.parent / "lib/site-packages"
    lay_out(folder, name, module, files)
    project.env["PYTHONPATH"] = str(folder)


def install_the_example(project):
    """The one in the guide."""
    guide = (REPO / "docs/howto/writing-a-layer.md").read_text()
    files = dict(re.findall(r"^`([\w/.]+)`:\n\n```\w+\n(.*?)^```", guide, re.MULTILINE | re.DOTALL))
    [(name, module)] = tomllib.loads(files.pop("pyproject.toml"))["project"]["entry-points"]["amq.layers"].items()
    install(project, name, module, files)
