image: busybox:1.37

# The umcp chart's values. With no `config` here, the sidecar runs the demo.
umcp:
  mode: embedded
