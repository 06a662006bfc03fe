"""Puts a prebuilt agent into a wheel, when scripts/release names a folder that holds one."""

import os
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrebuiltAgent(BuildHookInterface):
    def initialize(self, version, build_data):
        if not (folder := os.environ.get("SANDLOT_BUILD_PREBUILT")):
            return
        (agent,) = Path(folder).glob("agent-*")
        machine = agent.name.removeprefix("agent-")
        build_data["force_include"][folder] = "sandlot/_prebuilt"
        build_data["pure_python"] = False
        # The agent is static, so it suits any libc.
        build_data["tag"] = f"py3-none-manylinux_2_17_{machine}.musllinux_1_1_{machine}"
