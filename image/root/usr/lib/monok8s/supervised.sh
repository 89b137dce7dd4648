# shellcheck shell=sh disable=SC2034
# What every service shares. The respawn limit is lifted because the kubelet exits until kubeadm has written its files.
supervisor=supervise-daemon
respawn_delay=1
respawn_max=0
retry=TERM/10/KILL/5
output_log="/var/log/monok8s/$RC_SVCNAME.log"
error_log="$output_log"
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:"$PATH"
