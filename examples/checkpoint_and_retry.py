"""Takes a snapshot before a risky step, and rolls back after each attempt that fails."""

from sandlot import CommandExitException, Sandbox

# In an agent, these are the model's attempts to remove repeated lines.
ATTEMPTS = {
    "careless": "sort -u names.txt > names.txt",  # the shell empties the file first
    "careful": "sort -u -o names.txt names.txt",
}
CHECK = "test $(wc -l < names.txt) = 2"

with Sandbox.create() as sandbox:
    sandbox.files.write("names.txt", "grace\nada\ngrace\n")
    # With the default mode, "full", running processes would be taken back too.
    checkpoint = sandbox.create_snapshot(mode="filesystem")
    try:
        for name, command in ATTEMPTS.items():
            try:
                sandbox.commands.run(f"{command} && {CHECK}")
            except CommandExitException:
                print(f"{name}: failed, so rolling back")
                sandbox.rollback(checkpoint)
            else:
                print(f"{name}: passed")
                break
        print(sandbox.files.read("names.txt"), end="")
    finally:
        sandbox.kill()
        Sandbox.delete_snapshot(checkpoint)  # it would outlast the sandbox
