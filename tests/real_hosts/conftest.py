from contextlib import suppress

import pytest
from rig import Rig


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig
        # pytest shows this only for a test that failed.
        for window in rig.windows:
            with suppress(AssertionError):
                print(*window.screen.rstrip().splitlines()[-30:], sep="\n", end=f"\n{'=' * 120}\n")
        for request in rig.model.requests[-6:]:
            print(f"{request.at:.1f} {request.host}", [(event.kind, event.text[-150:]) for event in request.turn[-2:]])
