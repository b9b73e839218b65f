apiVersion: v2
name: amoeba
description: Serves mixture-of-experts language models that are larger than memory.
type: application
version: 0.1.0
appVersion: 0.1.0
# For the `sleep` action of lifecycle hooks.
kubeVersion: ">=1.30.0-0"
