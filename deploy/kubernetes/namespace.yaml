apiVersion: v1
kind: Namespace
metadata:
  name: kernelyard
  labels:
    # Whoever may create Jobs could otherwise ask for a privileged pod, or for the node's files.
    pod-security.kubernetes.io/enforce: baseline
