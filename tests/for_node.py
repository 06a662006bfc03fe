"""A server for the TypeScript SDK's tests. Its argument is its settings, as JSON.

It prints a line of JSON once it serves, and again after each line of stdin, at which it is killed
and started anew. At the end of stdin it is removed, and fails if anything is left.
"""

import json
import sys
import tempfile
import uuid
from pathlib import Path

from tests import harness
from tests.interpreter.seed import seed

with tempfile.TemporaryDirectory(prefix="sandlot-") as folder:
    data_dir = Path(folder, f"data-{uuid.uuid4().hex[:8]}")
    with harness.running_server(data_dir, seed(), **json.loads(sys.argv[1])) as server:
        description = json.dumps({"env": server.env, "dataDir": str(data_dir)})
        print(description, flush=True)
        for _ in sys.stdin:
            server.crash()
            server.start()
            print(description, flush=True)
