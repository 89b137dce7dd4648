"""Types that every package shares: versions, names, boards, and the custom resources. None touches the system."""
