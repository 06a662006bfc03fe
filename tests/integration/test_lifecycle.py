def test_x(sandbox):
    assert sandbox.commands.run("echo hi").stdout == "hi\n"
