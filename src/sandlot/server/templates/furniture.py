"""The files that Sandlot adds to every template."""

NAMES = {
    "/etc/hostname": "e2b.local\n",
    "/etc/hosts": "127.0.0.1 localhost\n127.0.1.1 e2b.local e2b\n::1 localhost ip6-localhost\n",
}
LOGIN = {
    # CRIU cannot save the terminal that sudo would put between itself and its command.
    "/etc/sudoers.d/user": "user ALL=(ALL:ALL) NOPASSWD: ALL\nDefaults !use_pty\n",
    "/etc/profile.d/00-sandlot.sh": (
        "# /etc/profile has just reset PATH. Put back the one that this command was given.\n"
        'if [ -n "${SANDLOT_PATH-}" ]; then PATH=$SANDLOT_PATH; fi\n'
        "unset SANDLOT_PATH\n"
    ),
}


def identity(template_id: str, build_id: str) -> dict[str, str]:
    return {"/.e2b": f"ENV_ID={template_id}\nTEMPLATE_ID={template_id}\nBUILD_ID={build_id}\n"}


def mode_of(path: str) -> int:
    return 0o440 if path.startswith("/etc/sudoers") else 0o644
