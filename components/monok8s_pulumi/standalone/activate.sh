# shellcheck shell=sh
# `. ./activate` sets up what is missing of Pulumi, its plugins, kubectl and Docker, puts them and monok8s on the PATH,
# and selects the state, the stack and its kubeconfig.

# bash and zsh tell a sourced file its path. A plain sh does not, and must be in this directory.
# shellcheck disable=SC3028
_monok8s=$(dirname -- "${BASH_SOURCE:-$0}")
[ -f "$_monok8s/Pulumi.yaml" ] || _monok8s=.

_monok8s=$(
    cd -- "$_monok8s" >/dev/null || exit
    for setup in .venv/bin/monok8s-setup "$(command -v monok8s-setup)"; do
        [ ! -x "$setup" ] || exec "$setup"
    done
    echo "error: monok8s is not installed. Run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt" >&2
    exit 1
) || {
    unset _monok8s
    return 1
}
eval "$_monok8s"
unset _monok8s
hash -r
