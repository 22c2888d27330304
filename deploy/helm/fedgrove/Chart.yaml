apiVersion: v2
name: fedgrove
description: Self-hosted federated learning and analytics
type: application
version: 0.1.0
appVersion: 0.1.0
# For the preStop hook's sleep.
kubeVersion: ">=1.30.0-0"
