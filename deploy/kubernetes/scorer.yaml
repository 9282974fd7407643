apiVersion: apps/v1
kind: Deployment
metadata:
  name: needstream-scorer
spec:
  replicas: 1
  selector:
    matchLabels: { app: needstream-scorer }
  template:
    metadata:
      labels: { app: needstream-scorer }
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
        - name: scorer
          image: needstream
          args: [scorer, --metrics-port, "9465"]
          envFrom:
            - configMapRef: { name: needstream }
            - secretRef: { name: needstream, optional: true }
          ports:
            - { name: metrics, containerPort: 9465 }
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
          resources: # memory follows the largest window: see docs/sizing.md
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
