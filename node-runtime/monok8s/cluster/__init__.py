"""Forming, joining and leaving a kubeadm cluster, and what keeps a node in it."""
