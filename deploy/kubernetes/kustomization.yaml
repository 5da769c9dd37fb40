apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster.yaml, build.yaml]
images:
  - {name: gramfold, newName: registry.example.com/gramfold, newTag: "0.4.0"}
