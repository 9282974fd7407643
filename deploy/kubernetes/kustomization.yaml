# Kafka and Redis are yours to bring. Set the image and the two addresses, then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - worker.yaml
  - scorer.yaml
  # - pod-monitor.yaml # with the Prometheus Operator
images:
  - { name: needstream, newName: registry.example.com/needstream, newTag: 0.1.0 }
configMapGenerator:
  - name: needstream
    literals:
      - NEEDSTREAM_KAFKA=kafka:9092
      - NEEDSTREAM_WORKSPACE=redis://redis:6379
      # With TLS and passwords, which go in the secret `needstream`:
      # - NEEDSTREAM_KAFKA_USER=needstream
      # - NEEDSTREAM_KAFKA_CA_FILE=/etc/needstream/ca.pem
      # - NEEDSTREAM_WORKSPACE=rediss://redis:6379?ssl_ca_certs=/etc/needstream/ca.pem
