# shellcheck shell=bash
# What the scripts share: becoming root, and installing things. Source it.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$repo/.venv

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# Runs a command as root, with the caller's Sandlot, proxy and pip variables.
as_root() {
  if ((EUID == 0)); then
    "$@"
    return
  fi
  command -v sudo >/dev/null || die "this step needs root, and sudo is not installed. Run it as root."
  local kept
  kept=$(compgen -e | grep -iE '^(SANDLOT_.*|PIP_.*|(https?|no)_proxy)$' | paste -sd, || true)
  # Bytecode that root wrote would stop the checkout's owner from deleting it.
  sudo ${kept:+"--preserve-env=$kept"} env PYTHONDONTWRITEBYTECODE=1 "$@"
}

apt_update_once() {
  [[ -z ${apt_updated-} ]] || return 0
  apt_updated=1
  # One broken third-party source fails the update, though what is needed may still install.
  as_root apt-get update -qq || say "apt-get update failed; trying with the lists at hand"
}

# Installs those of the named packages that are missing.
apt_install() {
  if ! command -v apt-get >/dev/null; then
    say "This machine has no apt-get. It needs its own equivalents of: $*"
    return
  fi
  local package missing=()
  for package; do
    dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  apt_update_once
  # A new cloud machine often holds the lock for its own first upgrade.
  as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get install -qq \
    --no-install-recommends --no-remove -o DPkg::Lock::Timeout=300 "${missing[@]}" </dev/null
}

# Whether one of the configured sources has the package.
apt_offers() {
  command -v apt-get >/dev/null || return 1
  apt_update_once
  [[ $(LC_ALL=C apt-cache policy "^${1//./\\.}\$") == *"Candidate: "[0-9]* ]]
}

# Prints the address of the host's Debian archive, if it has one. Needs install_package.
debian_mirror() {
  echo "${SANDLOT_DEBIAN_MIRROR:-$("$venv/bin/python" -c '
from sandlot.server.templates import apt
print(apt.host_sources().mirror or "")')}"
}

# Unpacks packages of any Debian suite, with all that they depend on, and installs nothing.
unpack_debian() (
  local mirror=$1 suite=$2 root=$3 keyring=/usr/share/keyrings/debian-archive-keyring.gpg state deb
  state=$(mktemp -d)
  trap 'rm -rf "$state"' EXIT
  mkdir -p "$state"/{state/lists/partial,cache/archives/partial,none} "$root"
  chmod 755 "$state" "$root"
  touch "$state/status" # with nothing installed, every library is fetched too
  echo "deb [signed-by=$keyring] $mirror $suite main" >"$state/sources.list"
  local apt=(
    apt-get -qq -o Dir::Etc::sourcelist="$state/sources.list" -o Dir::Etc::sourceparts="$state/none"
    -o Dir::State="$state/state" -o Dir::State::status="$state/status" -o Dir::Cache="$state/cache"
    -o Acquire::Retries=3
  )
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "${@:4}"
  for deb in "$state"/cache/archives/*.deb; do dpkg -x "$deb" "$root"; done
)

find_python() {
  local python
  for python in python3 /usr/bin/python3 python3.{14,13,12,11}; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  return 1
}

ensure_venv() {
  if "$venv/bin/python" -m pip --version &>/dev/null; then return; fi
  local python
  find_python >/dev/null || apt_install python3 python3-venv ca-certificates
  if ! find_python >/dev/null && apt_offers python3.11-venv; then # Ubuntu 22.04's python3 is 3.10
    apt_install python3.11-venv
  fi
  python=$(find_python) || die "Python 3.11 or later is needed, with its venv module."
  "$python" -m venv "$venv"
}

# Installs this checkout into .venv, with pip's arguments given, at the versions in constraints.txt.
install_package() {
  local stamp
  stamp=$(cat - "$repo"/{pyproject.toml,constraints.txt} <<<"$repo $*" | sha256sum)
  stamp=$venv/.installed-${stamp:0:16}
  if [[ -e $stamp && -x $venv/bin/python ]]; then return; fi
  say "Installing Sandlot into $venv"
  ensure_venv
  (cd "$repo" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    --constraint constraints.txt "$@")
  rm -f "$venv"/.installed-*
  touch "$stamp"
}

# Installs the programs that the server runs. Needs install_package.
install_programs() {
  local packages
  packages=$("$venv/bin/python" -c 'import sandlot.server.programs as p; print(*p.wanted_packages())')
  # shellcheck disable=SC2086 # a list of words
  apt_install $packages
}

has_node() {
  command -v npm >/dev/null &&
    node -e 'const [major, minor] = process.versions.node.split("."); process.exit(+(major * 100 + +minor < 2019))'
}

# Installs the TypeScript SDK's packages and tools, at the versions in its lock file.
install_js() {
  has_node || die "Node 20.19 or later is needed, with npm. Debian has it from version 13."
  local stamp
  stamp=$(cat "$repo"/sdk-js/package{,-lock}.json | sha256sum)
  stamp=$repo/sdk-js/node_modules/.installed-${stamp:0:16}
  if [[ -e $stamp ]]; then return; fi
  say "Installing the TypeScript SDK's packages"
  (cd "$repo/sdk-js" && npm ci --ignore-scripts --loglevel=error)
  touch "$stamp"
}

# Installs conda-forge's packages into a folder of their own, unless it has them already.
conda_install() {
  local prefix=$1 stamp
  stamp=$prefix/.installed-$(sha256sum <<<"${*:2}" | cut -c1-16)
  if [[ -e $stamp ]]; then return; fi
  command -v micromamba >/dev/null || die "this needs micromamba, to install ${*:2} from conda-forge."
  say "Installing ${*:2} into $prefix"
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "${@:2}" >/dev/null
  touch "$stamp"
}
