import json
import platform
import subprocess
from pathlib import Path

import pytest
from e2b import Sandbox

from sandlot._local import SetupError
from sandlot.server.runtime import probes
from tests import harness

TOTAL_BY_MONTH = """
import collections, csv, decimal, json
totals = collections.defaultdict(decimal.Decimal)
for row in csv.DictReader(open("sales.csv")):
    totals[row["date"][:7]] += decimal.Decimal(row["amount"])
json.dump(totals, open("totals.json", "w"), default=str)
"""


def test_the_host_has_systemd_pure_cgroup_v2_and_an_old_kernel():
    assert Path("/proc/1/comm").read_text() == "systemd\n"
    assert Path("/proc/self/cgroup").read_text() == "0::/system.slice/checks.service\n"
    assert platform.release().startswith("6.1.")


def test_doctor_passes_and_reports_cgroup_v2(tmp_path):
    doctor = subprocess.run(
        [*harness.SANDLOT, "doctor", f"--data-dir={tmp_path}"], capture_output=True, text=True
    )
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    assert "ok   cgroups: v2\n" in doctor.stdout
    assert "ok   sandbox: " in doctor.stdout
    assert list(Path("/sys/fs/cgroup").glob("sandlot-*")) == []


def test_a_cgroup_parent_that_holds_processes_is_refused():
    with pytest.raises(SetupError, match="holds processes"):
        probes.cgroups("/system.slice/checks.service")


def test_python_in_a_sandbox_totals_sales_by_month(server):
    with Sandbox.create() as sandbox:
        sandbox.files.write("sales.csv", (harness.REPO / "examples/sales.csv").read_bytes())
        sandbox.files.write("total.py", TOTAL_BY_MONTH)
        sandbox.commands.run("python3 total.py")
        totals = json.loads(sandbox.files.read("totals.json"))
        assert any(sandbox.sandbox_id in trace for trace in server.traces())

    assert totals == {"2026-01": "510.75", "2026-02": "305.75", "2026-03": "495.00"}
    assert not sandbox.is_running()
    harness.eventually(lambda: not any(sandbox.sandbox_id in trace for trace in server.traces()))


def test_metrics_follow_what_the_sandbox_uses(sandbox):
    sandbox.commands.run("dd if=/dev/zero of=/dev/shm/held bs=1M count=100")
    sandbox.commands.run("while :; do :; done", background=True)

    def shown():
        latest = sandbox.get_metrics()[-1]
        return 100 << 20 < latest.mem_used < 150 << 20 and latest.cpu_used_pct > 5

    harness.eventually(shown, 30)
