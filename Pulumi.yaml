name: monok8s
description: An immutable A/B Kubernetes OS, built, flashed and upgraded from one stack
runtime:
  name: python
  options:
    virtualenv: .venv
