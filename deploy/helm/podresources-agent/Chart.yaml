apiVersion: v2
name: podresources-agent
description: List and Watch for the CPUs, devices and memory that pods hold on a node
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.25.0-0"
