# The last release's CRDs, without their descriptions.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: vllmdeployments.vllmfleet.io}
spec:
  group: vllmfleet.io
  names:
    kind: VLLMDeployment
    listKind: VLLMDeploymentList
    singular: vllmdeployment
    plural: vllmdeployments
    shortNames: [vllm]
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: Ready, type: string, jsonPath: .status.summary.ready}
    - {name: CUDA, type: string, jsonPath: .status.summary.cuda}
    - {name: Pools, type: string, jsonPath: .status.summary.pools}
    - {name: Weight, type: string, jsonPath: .status.summary.weight}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Image, type: string, jsonPath: .spec.image, priority: 1}
    - {name: Message, type: string, jsonPath: .status.message, priority: 1}
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}
    schema:
      openAPIV3Schema:
        properties:
          metadata: {type: object}
          spec:
            properties:
              image: {maxLength: 512, minLength: 1, type: string}
              model:
                properties:
                  name:
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be one line that is not empty, starts with no ''-'' and has no space at either
                        end', rule: 'self.matches(r''^([^-\s\x00-\x1f]([^\x00-\x1f]*[^\s\x00-\x1f])?)$'')'}
                  servedName:
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be one line that is not empty, starts with no ''-'' and has no space at either
                        end', rule: 'self.matches(r''^([^-\s\x00-\x1f]([^\x00-\x1f]*[^\s\x00-\x1f])?)$'')'}
                  revision:
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be one line that is not empty, starts with no ''-'' and has no space at either
                        end', rule: 'self.matches(r''^([^-\s\x00-\x1f]([^\x00-\x1f]*[^\s\x00-\x1f])?)$'')'}
                  tokenSecretRef:
                    properties:
                      name:
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - {message: 'must be an object''s name: lower-case letters, digits, ''-'' and ''.''', rule: 'self.matches(r''^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$'')'}
                      key: {maxLength: 253, pattern: '^[-._a-zA-Z0-9]+$', type: string}
                    required: [name, key]
                    type: object
                  cache:
                    properties:
                      persistentVolumeClaim:
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - {message: 'must be an object''s name: lower-case letters, digits, ''-'' and ''.''', rule: 'self.matches(r''^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$'')'}
                      hostPath: {maxLength: 1024, pattern: ^/, type: string}
                    type: object
                    x-kubernetes-validations:
                    - {message: set exactly one of persistentVolumeClaim and hostPath, rule: has(self.persistentVolumeClaim)
                        != has(self.hostPath)}
                required: [name]
                type: object
              gpus:
                properties:
                  count: {maximum: 128, minimum: 1, type: integer}
                  resourceName:
                    maxLength: 317
                    pattern: /
                    type: string
                    x-kubernetes-validations:
                    - {message: must be a name such as example.com/name, rule: 'self.matches(r''^(([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'')'}
                type: object
              resources:
                properties:
                  requests:
                    additionalProperties:
                      maxItems: 0
                      maxProperties: 0
                      minItems: 1
                      minProperties: 1
                      minimum: 0
                      not:
                        enum: [true, false]
                      pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                    maxProperties: 16
                    type: object
                  limits:
                    additionalProperties:
                      maxItems: 0
                      maxProperties: 0
                      minItems: 1
                      minProperties: 1
                      minimum: 0
                      not:
                        enum: [true, false]
                      pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                    maxProperties: 16
                    type: object
                type: object
              env:
                items:
                  properties:
                    name: {maxLength: 253, pattern: '^[ -<>-~]+$', type: string}
                    value: {type: string}
                    valueFrom: {x-kubernetes-preserve-unknown-fields: true, type: object}
                  required: [name]
                  type: object
                  x-kubernetes-validations:
                  - {message: set only one of value and valueFrom, rule: '!(has(self.value) && has(self.valueFrom))'}
                maxItems: 256
                type: array
              sharedMemory:
                maxItems: 0
                maxProperties: 0
                minItems: 1
                minProperties: 1
                minimum: 0
                not:
                  enum: [true, false]
                pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                x-kubernetes-preserve-unknown-fields: true
              startupTimeout:
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - {message: must be 1s or more, rule: duration(self) >= duration('1s')}
              engine:
                properties:
                  tensorParallelSize: {maximum: 128, minimum: 1, type: integer}
                  dtype:
                    enum: [auto, half, float16, bfloat16, float, float32]
                    type: string
                  quantization:
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be one line that is not empty, starts with no ''-'' and has no space at either
                        end', rule: 'self.matches(r''^([^-\s\x00-\x1f]([^\x00-\x1f]*[^\s\x00-\x1f])?)$'')'}
                  kvCacheDtype:
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be one line that is not empty, starts with no ''-'' and has no space at either
                        end', rule: 'self.matches(r''^([^-\s\x00-\x1f]([^\x00-\x1f]*[^\s\x00-\x1f])?)$'')'}
                  maxModelLen: {minimum: 1, type: integer}
                  gpuMemoryUtilization: {minimum: 0, exclusiveMinimum: true, maximum: 1, type: number}
                  apiKeySecretRef:
                    properties:
                      name:
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - {message: 'must be an object''s name: lower-case letters, digits, ''-'' and ''.''', rule: 'self.matches(r''^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$'')'}
                      key: {maxLength: 253, pattern: '^[-._a-zA-Z0-9]+$', type: string}
                    required: [name, key]
                    type: object
                  extraArgs:
                    items: {maxLength: 16384, type: string}
                    maxItems: 256
                    type: array
                type: object
              placement:
                properties:
                  pools:
                    items:
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - {message: 'must hold only letters, digits, ''-'', ''_'' and ''.''', rule: 'self.matches(r''^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)$'')'}
                    maxItems: 32
                    type: array
                type: object
              podTemplate: {x-kubernetes-preserve-unknown-fields: true, type: object}
              replicas: {maximum: 10000, minimum: 0, type: integer, default: 1}
              compatibility:
                properties:
                  allow:
                    items:
                      enum: [MinorVersion, ForwardCompat, Unknown]
                      type: string
                    maxItems: 3
                    type: array
                  imageFacts:
                    properties:
                      cuda:
                        maxLength: 9
                        type: string
                        x-kubernetes-validations:
                        - {message: must be a quoted CUDA version such as "13.0", rule: 'self.matches(r''^([1-9][0-9]?\.[0-9]{1,2}(\.[0-9]{1,3})?)$'')'}
                      architectures:
                        items:
                          maxLength: 9
                          type: string
                          x-kubernetes-validations:
                          - {message: must be a quoted compute capability such as "9.0" or "9.0a", rule: 'self.matches(r''^([1-9][0-9]?\.[0-9][af]?(\+PTX)?)$'')'}
                        maxItems: 32
                        minItems: 1
                        type: array
                    type: object
                    x-kubernetes-validations:
                    - {message: 'set cuda, architectures or both', rule: has(self.cuda) || has(self.architectures)}
                type: object
              pin:
                properties:
                  owner: {maxLength: 253, minLength: 1, type: string}
                  until: {format: date, type: string}
                  reason: {maxLength: 1024, type: string}
                required: [owner, until]
                type: object
              rollout:
                properties:
                  paused: {type: boolean}
                  maxSurge: {maximum: 100000, minimum: 0, pattern: '^(100|[1-9]?[0-9])%$', x-kubernetes-int-or-string: true}
                  maxUnavailable: {maximum: 100000, minimum: 0, pattern: '^(100|[1-9]?[0-9])%$', x-kubernetes-int-or-string: true}
                  allowDowntime: {type: boolean}
                  progressDeadline:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                  steps:
                    items:
                      properties:
                        verify:
                          properties:
                            skip:
                              items:
                                enum: [Outputs, Benchmark]
                                type: string
                              maxItems: 2
                              type: array
                            timeout:
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                            outputs:
                              properties:
                                promptsConfigMapRef:
                                  properties:
                                    name:
                                      maxLength: 253
                                      type: string
                                      x-kubernetes-validations:
                                      - {message: 'must be an object''s name: lower-case letters, digits, ''-''
                                          and ''.''', rule: 'self.matches(r''^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$'')'}
                                    key: {maxLength: 253, pattern: '^[-._a-zA-Z0-9]+$', type: string}
                                  required: [name, key]
                                  type: object
                                maxLogprobDifference: {minimum: 0, exclusiveMinimum: true, maximum: 100, type: number}
                              type: object
                            benchmark:
                              properties:
                                concurrency: {maximum: 64, minimum: 1, type: integer}
                                requests: {maximum: 1000, minimum: 4, type: integer}
                                maxTokens: {maximum: 2048, minimum: 2, type: integer}
                              type: object
                          type: object
                        weight: {maximum: 100, minimum: 0, type: integer}
                        analyze:
                          properties:
                            duration:
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                            warmup:
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                            syntheticTraffic: {type: boolean}
                          type: object
                        pause:
                          properties:
                            duration:
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - {message: 'a step has exactly one of verify, weight, analyze and pause', rule: '[has(self.verify),
                          has(self.weight), has(self.analyze), has(self.pause)].exists_one(x, x)'}
                    maxItems: 50
                    type: array
                  thresholds:
                    properties:
                      maxErrorRate: {maximum: 1, minimum: 0, type: number}
                      maxLatencyIncrease: {maximum: 100, minimum: 0, type: number}
                      maxTTFTp95:
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                      latencyAcrossGPUModels:
                        enum: [Warn, Fail]
                        type: string
                    type: object
                  keepPrevious:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                type: object
              drain:
                properties:
                  propagation:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                  timeout:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                type: object
              traffic:
                properties:
                  service:
                    properties:
                      name:
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - {message: 'must be a valid Service name: lower-case letters, digits and ''-'', starting
                            with a letter', rule: 'self.matches(r''^([a-z]([-a-z0-9]*[a-z0-9])?)$'')'}
                      type:
                        enum: [ClusterIP, NodePort, LoadBalancer]
                        type: string
                      port: {maximum: 65535, minimum: 1, type: integer}
                      annotations:
                        additionalProperties: {type: string}
                        maxProperties: 64
                        type: object
                    type: object
                  gateway:
                    properties:
                      parentRefs:
                        items:
                          properties:
                            name:
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - {message: 'must be an object''s name: lower-case letters, digits, ''-'' and ''.''',
                                rule: 'self.matches(r''^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$'')'}
                            namespace:
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - {message: 'must be an object''s name: lower-case letters, digits, ''-'' and ''.''',
                                rule: 'self.matches(r''^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$'')'}
                            sectionName:
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - {message: 'must be an object''s name: lower-case letters, digits, ''-'' and ''.''',
                                rule: 'self.matches(r''^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)$'')'}
                            port: {maximum: 65535, minimum: 1, type: integer}
                          required: [name]
                          type: object
                        maxItems: 8
                        minItems: 1
                        type: array
                      hostnames:
                        items: {maxLength: 253, pattern: '^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$',
                          type: string}
                        maxItems: 16
                        type: array
                      paths:
                        items: {maxLength: 1024, pattern: '^/[-A-Za-z0-9/._~]*$', type: string}
                        maxItems: 16
                        minItems: 1
                        type: array
                      timeout:
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - {message: 'must be a duration such as 90s, 30m or 1h30m', rule: 'self.matches(r''^((([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)){1,4})$'')'}
                    required: [parentRefs]
                    type: object
                type: object
              disruption:
                properties:
                  maxUnavailable: {maximum: 100000, minimum: 0, pattern: '^(100|[1-9]?[0-9])%$', x-kubernetes-int-or-string: true}
                type: object
            required: [image, model]
            type: object
            x-kubernetes-validations:
            - {fieldPath: .engine.tensorParallelSize, message: cannot exceed gpus.count, rule: '!has(self.engine)
                || !has(self.engine.tensorParallelSize) || self.engine.tensorParallelSize <= (has(self.gpus) &&
                has(self.gpus.count) ? self.gpus.count : 1)'}
          status:
            properties:
              observedGeneration: {type: integer}
              phase:
                enum: [Progressing, Paused, Healthy, Blocked, RolledBack, Degraded]
                type: string
              message: {type: string}
              conditions:
                items:
                  properties:
                    type: {type: string}
                    status:
                      enum: ['True', 'False', Unknown]
                      type: string
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer}
                    lastTransitionTime: {format: date-time, type: string}
                  required: [type, status, reason, lastTransitionTime]
                  type: object
                type: array
                x-kubernetes-list-map-keys: [type]
                x-kubernetes-list-type: map
              replicas: {type: integer}
              readyReplicas: {type: integer}
              selector: {type: string}
              url: {type: string}
              stable:
                properties:
                  revision: {type: string}
                  image: {type: string}
                  digest: {type: string}
                  cuda: {type: string}
                  mode:
                    enum: [Native, MinorVersion, ForwardCompat, Unknown, Incompatible]
                    type: string
                  enforcement:
                    enum: [NodeLabels, PoolLabel]
                    type: string
                  pools:
                    items: {type: string}
                    type: array
                  replicas: {type: integer}
                  readyReplicas: {type: integer}
                required: [revision, image]
                type: object
              target:
                properties:
                  revision: {type: string}
                  image: {type: string}
                  digest: {type: string}
                  cuda: {type: string}
                  mode:
                    enum: [Native, MinorVersion, ForwardCompat, Unknown, Incompatible]
                    type: string
                  enforcement:
                    enum: [NodeLabels, PoolLabel]
                    type: string
                  pools:
                    items: {type: string}
                    type: array
                  replicas: {type: integer}
                  readyReplicas: {type: integer}
                required: [revision, image]
                type: object
              previous:
                properties:
                  revision: {type: string}
                  image: {type: string}
                  digest: {type: string}
                  cuda: {type: string}
                  mode:
                    enum: [Native, MinorVersion, ForwardCompat, Unknown, Incompatible]
                    type: string
                  enforcement:
                    enum: [NodeLabels, PoolLabel]
                    type: string
                  pools:
                    items: {type: string}
                    type: array
                  replicas: {type: integer}
                  readyReplicas: {type: integer}
                required: [revision, image]
                type: object
              rollout:
                properties:
                  revision: {type: string}
                  step: {type: integer}
                  steps: {type: integer}
                  weight: {type: integer}
                  achievedWeight: {type: integer}
                  checks:
                    items:
                      properties:
                        name: {type: string}
                        result:
                          enum: [Pass, Fail, Inconclusive, Error, Warn, Skipped, Running]
                          type: string
                        stable: {type: string}
                        target: {type: string}
                        message: {type: string}
                      required: [name, result]
                      type: object
                    type: array
                  startedAt: {format: date-time, type: string}
                  finishedAt: {format: date-time, type: string}
                  warmedUp: {type: boolean}
                  skipSteps: {type: boolean}
                  stepHashes:
                    items: {type: string}
                    type: array
                  stepStartedAt: {format: date-time, type: string}
                  stepClock:
                    properties:
                      seconds: {type: number}
                      runningSince: {format: date-time, type: string}
                    type: object
                  evidence:
                    properties:
                      observedSeconds: {type: number}
                      gpuModelChanged: {type: boolean}
                      stable:
                        properties:
                          pods: {type: integer}
                          podSeconds: {type: number}
                          requests:
                            properties:
                              answered: {type: integer}
                              refused: {type: integer}
                              finished: {type: integer}
                              broken: {type: integer}
                              synthetic: {type: integer}
                              syntheticFailed: {type: integer}
                            type: object
                          restarts: {type: integer}
                          stalledSeconds: {type: number}
                          waitingSeconds: {type: number}
                          cacheSeconds: {type: number}
                          preemptions: {type: integer}
                          firstToken:
                            properties:
                              samples: {type: integer}
                              sums:
                                items: {type: number}
                                maxItems: 10
                                type: array
                            type: object
                          firstTokenBuckets:
                            properties:
                              bounds:
                                items: {type: number}
                                maxItems: 40
                                type: array
                              counts:
                                items: {type: integer}
                                maxItems: 40
                                type: array
                              total: {type: integer}
                            type: object
                          interToken:
                            properties:
                              samples: {type: integer}
                              sums:
                                items: {type: number}
                                maxItems: 10
                                type: array
                            type: object
                          endToEnd:
                            properties:
                              samples: {type: integer}
                              sums:
                                items: {type: number}
                                maxItems: 10
                                type: array
                            type: object
                        type: object
                      target:
                        properties:
                          pods: {type: integer}
                          podSeconds: {type: number}
                          requests:
                            properties:
                              answered: {type: integer}
                              refused: {type: integer}
                              finished: {type: integer}
                              broken: {type: integer}
                              synthetic: {type: integer}
                              syntheticFailed: {type: integer}
                            type: object
                          restarts: {type: integer}
                          stalledSeconds: {type: number}
                          waitingSeconds: {type: number}
                          cacheSeconds: {type: number}
                          preemptions: {type: integer}
                          firstToken:
                            properties:
                              samples: {type: integer}
                              sums:
                                items: {type: number}
                                maxItems: 10
                                type: array
                            type: object
                          firstTokenBuckets:
                            properties:
                              bounds:
                                items: {type: number}
                                maxItems: 40
                                type: array
                              counts:
                                items: {type: integer}
                                maxItems: 40
                                type: array
                              total: {type: integer}
                            type: object
                          interToken:
                            properties:
                              samples: {type: integer}
                              sums:
                                items: {type: number}
                                maxItems: 10
                                type: array
                            type: object
                          endToEnd:
                            properties:
                              samples: {type: integer}
                              sums:
                                items: {type: number}
                                maxItems: 10
                                type: array
                            type: object
                        type: object
                    type: object
                  pause:
                    properties:
                      code: {type: string}
                      severity:
                        enum: [Error, Warning]
                        type: string
                      message: {type: string}
                      fix: {type: string}
                    required: [code, message, fix]
                    type: object
                  failure:
                    properties:
                      code: {type: string}
                      severity:
                        enum: [Error, Warning]
                        type: string
                      message: {type: string}
                      fix: {type: string}
                    required: [code, message, fix]
                    type: object
                type: object
              route:
                properties:
                  weights:
                    additionalProperties: {type: integer}
                    type: object
                  changedAt: {format: date-time, type: string}
                required: [changedAt]
                type: object
              returningTo: {type: string}
              lastCommand:
                properties:
                  id: {type: string}
                  accepted: {type: boolean}
                  message: {type: string}
                required: [id, accepted, message]
                type: object
              pools:
                items:
                  properties:
                    name: {type: string}
                    verdict:
                      enum: [Native, MinorVersion, ForwardCompat, Unknown, Incompatible]
                      type: string
                    eligibleNodes: {type: integer}
                    nodes: {type: integer}
                    reasons:
                      items:
                        properties:
                          code: {type: string}
                          severity:
                            enum: [Error, Warning]
                            type: string
                          message: {type: string}
                          fix: {type: string}
                        required: [code, message, fix]
                        type: object
                      type: array
                  required: [name, verdict, eligibleNodes, nodes]
                  type: object
                type: array
              learned:
                items:
                  properties:
                    digest: {type: string}
                    revision: {type: string}
                    nodeLabels:
                      additionalProperties: {type: string}
                      type: object
                    node: {type: string}
                    cause: {type: string}
                    evidence: {type: string}
                    fix: {type: string}
                    learnedAt: {format: date-time, type: string}
                  required: [digest, nodeLabels, node, cause, evidence, fix, learnedAt]
                  type: object
                type: array
              findings:
                items:
                  properties:
                    code: {type: string}
                    severity:
                      enum: [Error, Warning]
                      type: string
                    message: {type: string}
                    fix: {type: string}
                  required: [code, message, fix]
                  type: object
                type: array
              history:
                items:
                  properties:
                    revision: {type: string}
                    image: {type: string}
                    digest: {type: string}
                    pools:
                      items: {type: string}
                      type: array
                    outcome: {type: string}
                    message: {type: string}
                    startedAt: {format: date-time, type: string}
                    finishedAt: {format: date-time, type: string}
                  required: [revision, image, outcome, startedAt, finishedAt]
                  type: object
                type: array
              summary:
                properties:
                  ready: {type: string}
                  cuda: {type: string}
                  pools: {type: string}
                  weight: {type: string}
                required: [ready, cuda, pools, weight]
                type: object
            type: object
          apiVersion: {type: string}
          kind: {type: string}
        required: [metadata, spec]
        type: object
        x-kubernetes-validations:
        - {rule: 'self.metadata.name.matches(''^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$'')', message: 'metadata.name must
            be a valid Service name: at most 63 lower-case letters, digits and ''-'', starting with a letter'}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: compatibilitypolicies.vllmfleet.io}
spec:
  group: vllmfleet.io
  names: {kind: CompatibilityPolicy, listKind: CompatibilityPolicyList, singular: compatibilitypolicy, plural: compatibilitypolicies}
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Pool Label, type: string, jsonPath: .spec.poolLabel}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              poolLabel:
                maxLength: 317
                type: string
                x-kubernetes-validations:
                - {message: must be a name such as example.com/name, rule: 'self.matches(r''^(([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'')'}
              pools:
                items:
                  properties:
                    name:
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - {message: 'must hold only letters, digits, ''-'', ''_'' and ''.''', rule: 'self.matches(r''^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)$'')'}
                    product: {maxLength: 63, minLength: 1, type: string}
                    driver: {maxLength: 14, pattern: '^[1-9][0-9]{2,3}(\.[0-9]{1,4}){0,2}$', type: string}
                    autoscaled: {type: boolean}
                  required: [name]
                  type: object
                maxItems: 256
                type: array
              images:
                items:
                  properties:
                    cuda:
                      maxLength: 9
                      type: string
                      x-kubernetes-validations:
                      - {message: must be a quoted CUDA version such as "13.0", rule: 'self.matches(r''^([1-9][0-9]?\.[0-9]{1,2}(\.[0-9]{1,3})?)$'')'}
                    architectures:
                      items:
                        maxLength: 9
                        type: string
                        x-kubernetes-validations:
                        - {message: must be a quoted compute capability such as "9.0" or "9.0a", rule: 'self.matches(r''^([1-9][0-9]?\.[0-9][af]?(\+PTX)?)$'')'}
                      maxItems: 32
                      minItems: 1
                      type: array
                    match: {maxLength: 512, minLength: 1, type: string}
                  required: [match]
                  type: object
                  x-kubernetes-validations:
                  - {message: 'set cuda, architectures or both', rule: has(self.cuda) || has(self.architectures)}
                maxItems: 256
                type: array
              registries:
                properties:
                  allow:
                    items: {maxLength: 260, pattern: '^[-A-Za-z0-9.*:\[\]]+$', type: string}
                    maxItems: 64
                    type: array
                  insecure:
                    items: {maxLength: 260, pattern: '^[-A-Za-z0-9.*:\[\]]+$', type: string}
                    maxItems: 64
                    type: array
                  mirrors:
                    additionalProperties: {maxLength: 512, pattern: '^[-A-Za-z0-9.:\[\]]+(/[-a-z0-9._]+)*$', type: string}
                    maxProperties: 64
                    type: object
                type: object
            type: object
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
        type: object
        x-kubernetes-validations:
        - {rule: self.metadata.name == 'default', message: 'metadata.name must be default: a cluster has one policy'}
