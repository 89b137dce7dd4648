"""What a preview says about a rollout, and what it refuses."""
