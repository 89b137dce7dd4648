config:
  monok8s:version: "1.33.4"
  monok8s:devices:
    cp1: {role: control-plane, board: lab}
    w1: {role: worker, board: lab}
