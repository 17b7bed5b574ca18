apiVersion: v2
name: hutch
description: Self-hosted sandboxes for untrusted code
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
