"""Fail if the tests take too few of amq's branches. Reads the output of `coverage json`."""

import json
import sys

# Hosts and layers have branches that only real hosts, another system or a killed process take, and those go unrecorded.
STRICTER = ("admin", "base", "layer", "library", "mail", "mcp", "queue", "requests", "search")
LEAST_SHARES = [
    ("All the source", ("amq/",), 0.90),
    ("The core, the library, MCP and the layer API", tuple(f"amq/{folder}/" for folder in STRICTER), 0.95),
]

files = json.load(sys.stdin)["files"]
has_failed = False
for name, folders, least in LEAST_SHARES:
    counts = [file["summary"] for path, file in files.items() if path.startswith(folders)]
    share = sum(count["covered_branches"] for count in counts) / sum(count["num_branches"] for count in counts)
    print(f"{name}: {share:.1%} of branches; {least:.0%} are needed.")
    has_failed |= share < least
sys.exit(has_failed)
