"""The edge gateway (KubeEdge's application center): proxies each node's API requests under its identity."""
