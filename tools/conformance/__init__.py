"""`make conformance`: runs Kubernetes' own conformance suite on the lab."""
