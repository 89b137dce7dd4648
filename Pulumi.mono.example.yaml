# Two Mono Gateways. Copy this to Pulumi.mono.yaml, and follow docs/how-to/install-a-mono-gateway.md.
config:
  monok8s:version: "1.36.8"
  monok8s:devices:
    cp1:
      role: control-plane
      board: mono-gateway
      # On the leftmost RJ-45 port. Choose one outside your DHCP server's range.
      address: 192.168.1.10/24
      gateway: 192.168.1.1
      # From `monok8s discover`. It decides which board becomes cp1.
      serial: "EXAMPLE-0001"
      # The first `pulumi up` refuses to erase the factory's system, and prints what to put here.
      # wipe: disk-0123456789ab
    w1:
      role: worker
      board: mono-gateway
      address: 192.168.1.11/24
      gateway: 192.168.1.1
      serial: "EXAMPLE-0002"
  monok8s:cluster:
    dns: [192.168.1.1]
    # Certificates need the right time, and a board whose clock battery is flat has lost it.
    ntp: [pool.ntp.org]
