apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, scaledobject.yaml]
images:
  # Name the image that you built from ops/Dockerfile.
  - { name: workqueue, newName: my-app, newTag: my-release }
