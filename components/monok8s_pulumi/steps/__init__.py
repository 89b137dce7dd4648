"""What the stack's commands run. Each is `monok8s step NAME`, and reads its request on standard input.

Requests of `lab-remove-*` are read back from old state, so no field of theirs may be renamed.
"""
