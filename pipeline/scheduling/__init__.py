"""Whether a pod fits a node, as kube-scheduler decides it."""
