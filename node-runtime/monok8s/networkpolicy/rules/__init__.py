"""What the policies allow, and the rules for nftables that follow from it."""
