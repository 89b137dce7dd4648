config:
  monok8s:version: "1.36.8"
  monok8s:devices:
    cp1: {role: control-plane, board: lab}
    w1: {role: worker, board: lab}
