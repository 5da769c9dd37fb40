# A Dask cluster that only pods labelled app=gramfold can reach. See docs/clusters.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gramfold-scheduler
spec:
  replicas: 1
  selector:
    matchLabels: {app: gramfold, role: scheduler}
  template:
    metadata:
      labels: {app: gramfold, role: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: gramfold
          command: [dask, scheduler]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gramfold-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app: gramfold, role: worker}
  template:
    metadata:
      labels: {app: gramfold, role: worker}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: gramfold
          command:
            - dask
            - worker
            - tcp://gramfold-scheduler:8786
            - --nthreads=1
            - --memory-limit=2GB
            - --no-dashboard
          resources:
            requests: {cpu: "1", memory: 2304Mi}
            limits: {memory: 2304Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          envFrom:
            - secretRef: {name: gramfold-store, optional: true}
---
apiVersion: v1
kind: Service
metadata:
  name: gramfold-scheduler
spec:
  type: ClusterIP
  selector: {app: gramfold, role: scheduler}
  ports:
    - {name: scheduler, port: 8786}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gramfold
spec:
  podSelector:
    matchLabels: {app: gramfold}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: gramfold}
