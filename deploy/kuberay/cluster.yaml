# A head, and CPU and GPU groups that grow from none with the waiting stages. For KubeRay 1.6 or later.
# The Secret `pbrl-environment` is the environment of every pod: see docs/clusters.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: pbrl
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}  # KubeRay makes the token, in a Secret named as the cluster.
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        restartPolicy: Never
        securityContext: &not-root {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
        containers:
          - name: ray
            image: pbrl-cpu
            envFrom: &environment [{secretRef: {name: pbrl-environment}}]
            resources:
              limits: {cpu: "4", memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: *not-root
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: ray
              image: pbrl-cuda
              envFrom: *environment
              resources:  # Four runs share a card by default, with a core each.
                limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: *not-root
          containers:
            - name: ray
              image: pbrl-cpu
              envFrom: *environment
              resources:
                limits: {cpu: "8", memory: 16Gi}
