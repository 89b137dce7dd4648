"""The controller, the agents and `follow` against a real API server. Only the hosts are stood in for."""
