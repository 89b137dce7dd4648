# shellcheck shell=sh disable=SC2034
# What every service shares. The respawn limit is lifted because the kubelet exits until kubeadm has written its files.
supervisor=supervise-daemon
respawn_delay=1
respawn_max=0
retry=TERM/10/KILL/5
output_log="/var/log/monok8s/$RC_SVCNAME.log"
error_log="$output_log"
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:"$PATH"
# The daemon inherits these. No pod's OOM score is below -997, so a service below that is killed after every pod.
# A lab device may neither lower a score nor raise a hard limit.
{ echo "${oom_score:-0}" > /proc/self/oom_score_adj; } 2>/dev/null
# shellcheck disable=SC3045
[ -z "${open_files:-}" ] || ulimit -n "$open_files" 2>/dev/null || ulimit -n "$(ulimit -Hn)"
