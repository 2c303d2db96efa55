apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
  namespace: ml
spec:
  replicas: 2
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat, team: search}
    spec:
      containers:
        - name: server
          image: registry.invalid/ml/vllm:v1
          command: [/bin/sh, -c]
          args:
            - |
              exec vllm serve "$MODEL" --port 8080 \
                --max_model_len=4096 --trust-remote-code
          env:
            - {name: MODEL, value: Qwen/Qwen2.5-7B-Instruct}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: hub, key: token}
          ports:
            - {name: api, containerPort: 8080}
          resources:
            limits: {nvidia.com/gpu: 1, memory: 32Gi}
          volumeMounts:
            - {name: weights, mountPath: /root/.cache/huggingface}
            - {name: dshm, mountPath: /dev/shm}
      volumes:
        - name: weights
          persistentVolumeClaim: {claimName: models}
        - name: dshm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: chat-api
  namespace: ml
spec:
  selector: {app: chat}
  ports:
    - {name: web, port: 80, targetPort: api}
