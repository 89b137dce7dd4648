"""This control plane's etcd member, its quorum and its snapshots."""
