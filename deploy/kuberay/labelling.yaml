# The labelling page: the one Service to put behind an Ingress with TLS.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pbrl-labelling
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: pbrl-labelling}}
  template:
    metadata: {labels: {app: pbrl-labelling}}
    spec:
      hostname: pbrl-labelling
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: labelling
          image: pbrl-cpu
          # What it prints are the owner's links, which are secrets.
          command: [sh, -c, 'exec pbrl label serve "$0" --host=0.0.0.0 --port=8100 --url="$1" >/dev/null']
          args: [study, https://labels.example.org]
          envFrom: [{secretRef: {name: pbrl-environment}}]
          readinessProbe: {tcpSocket: {port: 8100}}
          resources:
            limits: {cpu: "2", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: pbrl-labelling
spec:
  selector: {app: pbrl-labelling}
  ports: [{port: 80, targetPort: 8100}]
