"""What a node says about itself: status, report, checks and metrics."""
