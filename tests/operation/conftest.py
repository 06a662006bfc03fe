import uuid
from contextlib import ExitStack

import pytest

from tests.operation.support import team_on


@pytest.fixture
def new_team(server):
    """Makes a team on the shared server, which is emptied and deleted after the test."""
    with ExitStack() as stack:

        def make(transcripts=False, **limits):
            name = f"t{uuid.uuid4().hex[:8]}"
            return stack.enter_context(team_on(server, name, transcripts, **limits))

        yield make


@pytest.fixture
def team(new_team):
    return new_team()
