"""Forms, joins and leaves a kubeadm cluster, and keeps a node working in it."""
