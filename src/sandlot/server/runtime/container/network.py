"""A container's network. It has only `lo`, which has its address and the default route."""

from sandlot.server.network import GUEST_ADDRESS
from sandlot.server.runtime.uplink import Wiring

WIRING = Wiring(
    hook="output",
    address="127.0.0.1",
    exempt=f"ip daddr 127.0.0.0/8 accept\n    ip daddr {GUEST_ADDRESS} accept",
    chains="""chain untracked {
    type filter hook output priority raw
    ip saddr 127.0.0.0/8 ip daddr 127.0.0.0/8 notrack
  }""",
)

# A restored socket would send before its peer exists, and be reset.
HOLD_TCP = """
table inet hold {
  chain hold {
    type filter hook input priority -400
    meta l4proto tcp drop
  }
}
"""
RELEASE_TCP = "delete table inet hold"
