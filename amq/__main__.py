import sys

if not sys.flags.safe_path:
    # Python has put the current directory first, where a file from a clone could take a library's or a layer's place.
    del sys.path[0]

from amq.cli import main

main()
