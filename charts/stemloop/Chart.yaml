apiVersion: v2
name: stemloop
description: Distributed, bit-reproducible training of RNA secondary-structure models
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
