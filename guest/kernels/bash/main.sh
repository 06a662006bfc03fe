# shellcheck shell=bash
# The kernel for bash. The shell is interactive, because only then does SIGINT end all that is running
# and return to the prompt. It reads requests as its commands, and evaluates this before the first.
unset SANDLOT_KERNEL PROMPT_COMMAND HISTFILE TMOUT
PS1='' PS2=''
set +o history +o histexpand +o monitor -o errtrace
# Only a cell gets the real stderr, so prompts and traces of the lines below go nowhere.
exec {__sandlot_out}>&1 {__sandlot_err}>&2 2>/dev/null
declare -A __sandlot_given
__sandlot_count=0

__sandlot_mark() {
  builtin printf '\036%s\n' "$1" >&"$__sandlot_err"
  builtin printf '\036%s\n' "$1" >&"$__sandlot_out"
}

# An id, then NAME=value for each of the sandbox's variables.
__sandlot_variables() {
  local __sandlot_pair
  for __sandlot_pair in "${@:2}"; do
    [[ ${__sandlot_given[${__sandlot_pair%%=*}]-} != "$__sandlot_pair" ]] || continue
    __sandlot_given[${__sandlot_pair%%=*}]=$__sandlot_pair
    export "${__sandlot_pair?}"
    [[ $__sandlot_pair != E2B_SANDBOX_ID=* ]] || RANDOM=${SRANDOM:-$(date +%N)}
  done
  __sandlot_mark "$1Z"
}

__sandlot_begin() {
  __sandlot_status=''
  __sandlot_mark "$1B$((++__sandlot_count))"
}

# An id, and the status of the cell's last command.
__sandlot_end() {
  local status=${__sandlot_status:-$2}
  set +o errexit
  if ((status)); then
    builtin printf '\036%s<{"name":"CommandFailed","value":"exit status %d","traceback":""}\n\036%sE\n' \
      "$1" "$status" "$1" >&"$__sandlot_out"
  fi
  __sandlot_mark "$1Z"
}

# What would end a script ends only the cell.
__sandlot_leave() {
  __sandlot_status=$1
  set +o errexit
  builtin kill -INT $$
}

exit() {
  local status=${1:-$?}
  ((BASHPID == $$)) || builtin exit "$status"
  __sandlot_leave "$((status & 255))"
}

trap '{ __sandlot_failed=$?; [[ $- != *e* ]] || ((BASHPID != $$)) || __sandlot_leave "$__sandlot_failed"; } 2>/dev/null' ERR
