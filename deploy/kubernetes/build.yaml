# One build; edit the bucket. A restarted pod goes on from the finished blocks.
apiVersion: batch/v1
kind: Job
metadata:
  name: gramfold-build
spec:
  backoffLimit: 4
  template:
    metadata:
      labels: {app: gramfold, role: client}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: client
          image: gramfold
          command:
            - gramfold
            - build
            - s3://my-bucket/corpus
            - --output=s3://my-bucket/words.zarr
            - --recipe=words
            - --scheduler=tcp://gramfold-scheduler:8786
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          envFrom:
            - secretRef: {name: gramfold-store, optional: true}
