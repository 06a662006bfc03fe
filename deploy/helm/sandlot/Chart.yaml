apiVersion: v2
name: sandlot
description: Isolated Linux sandboxes for AI agents, on every node of a cluster
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
