"""The server's own templates. These need the package registries."""

from concurrent.futures import ThreadPoolExecutor

from e2b import Sandbox


def test_python_and_node_are_built_on_first_use(start_server):
    server = start_server()
    scripts = {
        "python": "python -c 'import pandas; print(pandas.Series([40, 2]).sum())' && uv -qV >&2",
        "node": "echo 'const n: number = 42; console.log(n)' > a.ts && tsx a.ts",
    }

    def create(name):
        return server.api.post("/v2/sandboxes", json={"templateID": name})

    def use(name):
        while "still being built" in (reply := create(name)).text:
            pass
        with Sandbox.connect(
            reply.raise_for_status().json()["sandboxID"], **server.options
        ) as sandbox:
            return sandbox.commands.run(scripts[name]).stdout

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(use, ["python", "node", "node"])) == ["42\n"] * 3
    counts = {
        each["templateID"]: each["buildCount"] for each in server.api.get("/templates").json()
    }
    assert counts == {"base": 1, "python": 1, "node": 1}
