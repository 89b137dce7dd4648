"""A node upgrade on the host itself: stage, arm, trial, gate and commit."""
