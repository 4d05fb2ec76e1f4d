apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster.yaml, job.yaml]  # And labelling.yaml, for people.
images:  # Where you pushed the two builds of deploy/Dockerfile.
  - {name: pbrl-cpu, newName: example.org/pbrl, newTag: cpu}
  - {name: pbrl-cuda, newName: example.org/pbrl, newTag: cu130}
