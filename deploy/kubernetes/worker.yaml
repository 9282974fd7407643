apiVersion: apps/v1
kind: Deployment
metadata:
  name: needstream-worker
spec:
  replicas: 2 # at most one a partition does work
  selector:
    matchLabels: { app: needstream-worker }
  template:
    metadata:
      labels: { app: needstream-worker }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would set NEEDSTREAM_* variables
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: needstream
          args: [worker, --metrics-port, "9464"]
          envFrom:
            - configMapRef: { name: needstream }
            - secretRef: { name: needstream, optional: true }
          ports:
            - { name: metrics, containerPort: 9464 }
          startupProbe: # /readyz would restart a pod that loads models slowly, or starts during an outage
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 10
          resources: # memory follows the largest month: see docs/sizing.md
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
            - { name: certificates, mountPath: /etc/needstream, readOnly: true }
      volumes:
        - { name: scratch, emptyDir: {} }
        - name: certificates
          secret: { secretName: needstream-certificates, optional: true }
