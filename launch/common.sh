# shellcheck shell=bash
# What the launchers share. Each takes its own options, then `--`, then a wmdistill command.

fail() {
  echo "${0##*/}: $1" >&2
  exit 2
}

# Reads --NAME=VALUE into option[NAME], for the names that `option` has, and the rest into `job`.
read_arguments() {
  print=false
  while (($#)) && [[ $1 != -- ]]; do
    local name=${1%%=*}
    name=${name#--}
    if [[ $1 == --print ]]; then
      print=true
    elif [[ $1 == --help || $1 == -h ]]; then
      sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
      exit 0
    elif [[ $1 == --?*=* && -n ${option[$name]+known} ]]; then
      option["$name"]=${1#*=}
    else
      fail "no option '$1'; see --help"
    fi
    shift
  done
  (($# > 1)) || fail "no command after --; see --help"
  # shellcheck disable=SC2034
  job=("${@:2}")
}

# Each named option must match the pattern, so that it can stand in a script or a manifest.
require() {
  local name
  for name in "${@:2}"; do
    [[ ${option[$name]} =~ ^($1)$ ]] || fail "--$name='${option[$name]}' is missing or malformed"
  done
}

# The arguments as one line that a shell reads back unchanged.
quoted() {
  local line
  printf -v line '%q ' "$@"
  printf '%s\n' "${line% }"
}

# Runs a command with a script or a manifest as its input; or prints that input.
submit() {
  if $print; then
    printf '%s\n\n# The above goes to: %s\n' "$1" "$(quoted "${@:2}")"
  else
    "${@:2}" <<<"$1"
  fi
}
