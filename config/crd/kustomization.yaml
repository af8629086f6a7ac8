apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - etcdmemberships.yaml
  - sbdconfigs.yaml
  - storagebasedremediations.yaml
  - storagebasedremediationtemplates.yaml
