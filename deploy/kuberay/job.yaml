# Keeps one experiment's coordinator going. `submit --wait` fails when the coordinator or the head is
# lost, and the next pod submits again, which resumes. A pause, a cancellation or the end completes it.
# A failed run is not tried again: that is for `pbrl resume`.
apiVersion: batch/v1
kind: Job
metadata:
  name: pbrl-coordinator
spec:
  backoffLimit: 50
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: submit
          image: pbrl-cpu
          command: [pbrl, submit, /spec/spec.yaml, --address=http://pbrl-head-svc:8265, --wait]
          envFrom: [{secretRef: {name: pbrl-environment}}]
          env:
            - name: RAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: pbrl, key: auth_token}}
          resources:
            limits: {cpu: 500m, memory: 1Gi}
          volumeMounts: [{name: spec, mountPath: /spec}]
      volumes: [{name: spec, configMap: {name: pbrl-spec}}]
