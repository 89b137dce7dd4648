"""A Docker engine and client that can build releases and run the lab."""
