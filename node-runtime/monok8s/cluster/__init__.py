"""The agent and the controller: the loops that run in pods and talk to the API."""
