"""Builds a template whose service is already up in each sandbox, with a state of its own."""

import tempfile
from pathlib import Path

from sandlot import Sandbox, Template, default_build_logger, wait_for_port

SERVICE = """
import itertools, socket

with socket.create_server(("127.0.0.1", 7000)) as listener:
    for count in itertools.count(1):
        with listener.accept()[0] as caller:
            caller.sendall(b"%d" % count)
"""

with tempfile.TemporaryDirectory() as context:
    Path(context, "counter.py").write_text(SERVICE)
    template = (
        Template(context)
        .from_base_image()
        .copy("counter.py", "/opt/")
        .set_start_cmd("python /opt/counter.py", wait_for_port(7000))
    )
    Template.build(template, "counter", memory_mb=256, on_build_logs=default_build_logger())

for number in (1, 2):
    with Sandbox.create("counter") as sandbox:
        counts = [int(sandbox.commands.run("cat < /dev/tcp/127.0.0.1/7000").stdout) for _ in "ab"]
        print(f"sandbox {number} counts {counts}")

Template.delete("counter")
