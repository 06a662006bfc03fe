"""A placeholder is filled from its sandbox's own team's secrets alone."""

import pytest

from sandlot import Sandlot
from tests.network import world as w
from tests.network.guest import curl
from tests.operation.support import team_on


@pytest.mark.parametrize("randomized", [False, True])
def test_another_teams_placeholder_is_not_filled(world, server, client, create, randomized):
    secret = client.Secret.create(f"ours-{randomized}", "hush", randomized_placeholder=randomized)
    by_rule = [{"transform": {"headers": {"X-Key": secret.placeholder}}}]
    options = {
        "network": {"rules": {"site.test": by_rule, "other.test": [{}]}},
        "envs": {"KEY": secret.placeholder},
    }
    requests = "https://site.test", f"-H 'X-Key: {secret.placeholder}' https://other.test"
    with team_on(server, "stranger") as team:
        theirs = Sandlot(**team.options).Sandbox.create(**options)
        assert all("did not send this request" in curl(theirs, each) for each in requests)
    assert world.requests == []
    ours = create(**options)
    assert [curl(ours, each) for each in requests] == [w.SITE, w.OTHER]
    assert [each.headers["x-key"] for each in world.requests] == ["hush", "hush"]
