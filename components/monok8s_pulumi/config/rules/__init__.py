"""Rules for single values. Each returns the normal spelling, or raises."""
