"""Reading what a cell gave."""


def printed(execution):
    assert execution.error is None, execution.error
    return "".join(execution.logs.stdout)


def stderr(execution):
    return "".join(execution.logs.stderr)


def value(sandbox, code, **options):
    execution = sandbox.run_code(code, **options)
    assert execution.error is None, execution.error
    return execution.text
