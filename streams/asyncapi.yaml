# Written by `python -m streams.generate`.
asyncapi: 3.0.0
info:
  title: needstream
  version: '1'
  description: Messages are written at least once, and a repeat has the same key. Fields may be added within a schema_version,
    so ignore those that you do not know.
defaultContentType: application/json
servers:
  local:
    host: 127.0.0.1:9092
    protocol: kafka
channels:
  posts:
    address: '{prefix}.posts'
    description: Posts and reviews.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: -1
          max.message.bytes: 17825792
    messages:
      posts:
        payload:
          $ref: schemas/posts.json
        bindings:
          kafka:
            key:
              type: string
              description: Any. The post's id spreads them evenly.
  intents:
    address: '{prefix}.intents'
    description: Each post's purchase intent.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - delete
    messages:
      intents:
        payload:
          $ref: schemas/intents.json
        bindings:
          kafka:
            key:
              type: string
              description: SOURCE/ID
  dead-letters:
    address: '{prefix}.dead-letters'
    description: Messages that could not be used.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: -1
          max.message.bytes: 24816298
    messages:
      dead-letters:
        payload:
          $ref: schemas/dead-letters.json
        bindings:
          kafka:
            key:
              type: string
              description: TOPIC/PARTITION/OFFSET
  windows:
    address: '{prefix}.windows'
    description: From workers to scorers. Not meant for other readers.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 86400000
    messages:
      windows:
        payload:
          $ref: schemas/windows.json
        bindings:
          kafka:
            key:
              type: string
              description: CATEGORY/YYYY
  forecasts:
    address: '{prefix}.forecasts'
    description: A month's lists of needs. The highest revision is current. A tombstone withdraws it.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - compact
          max.message.bytes: 16777216
    messages:
      forecasts:
        payload:
          $ref: schemas/forecasts.json
        bindings:
          kafka:
            key:
              type: string
              description: CATEGORY/YYYY-MM
  alerts:
    address: '{prefix}.alerts'
    description: Needs that jump within an open month.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 3024000000
    messages:
      alerts:
        payload:
          $ref: schemas/alerts.json
        bindings:
          kafka:
            key:
              type: string
              description: CATEGORY/YYYY-MM/NEED
  erasures:
    address: '{prefix}.erasures'
    description: Posts and authors to erase for good. Workers replace author/ keys.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - compact
    messages:
      erasures:
        payload:
          $ref: schemas/erasures.json
        bindings:
          kafka:
            key:
              type: string
              description: post/SOURCE/ID, author/SHA256 or author-token/SOURCE/TOKEN
  feedback:
    address: '{prefix}.feedback'
    description: Corrections to intent labels.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: -1
    messages:
      feedback:
        payload:
          $ref: schemas/feedback.json
        bindings:
          kafka:
            key:
              type: string
              description: Any.
  sales:
    address: '{prefix}.sales'
    description: Sales figures, for the sales agent.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: -1
    messages:
      sales:
        payload:
          $ref: schemas/sales.json
        bindings:
          kafka:
            key:
              type: string
              description: PRODUCT/DATE
  sales-forecasts:
    address: '{prefix}.sales-forecasts'
    description: Each product's next period, from the sales agent.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - compact
    messages:
      sales-forecasts:
        payload:
          $ref: schemas/sales-forecasts.json
        bindings:
          kafka:
            key:
              type: string
              description: PRODUCT/DATE
  buyers:
    address: '{prefix}.buyers'
    description: Likely buyers, from the buyers agent. A tombstone withdraws one.
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - compact
          - delete
          retention.ms: 5097600000
    messages:
      buyers:
        payload:
          $ref: schemas/buyers.json
        bindings:
          kafka:
            key:
              type: string
              description: CATEGORY/AUTHOR
  deployment:
    address: '{prefix}.deployment'
    description: 'Binds the topics to one store. Holds a secret: let only needstream read it.'
    parameters:
      prefix:
        default: needstream
        description: Set by --topic-prefix.
    bindings:
      kafka:
        topicConfiguration:
          cleanup.policy:
          - compact
    messages:
      deployment:
        payload:
          $ref: schemas/deployment.json
        bindings:
          kafka:
            key:
              type: string
              description: Random.
operations:
  posts:
    action: receive
    channel:
      $ref: '#/channels/posts'
  intents:
    action: send
    channel:
      $ref: '#/channels/intents'
  dead-letters:
    action: send
    channel:
      $ref: '#/channels/dead-letters'
  windows:
    action: send
    channel:
      $ref: '#/channels/windows'
  forecasts:
    action: send
    channel:
      $ref: '#/channels/forecasts'
  alerts:
    action: send
    channel:
      $ref: '#/channels/alerts'
  erasures:
    action: receive
    channel:
      $ref: '#/channels/erasures'
  feedback:
    action: receive
    channel:
      $ref: '#/channels/feedback'
  sales:
    action: receive
    channel:
      $ref: '#/channels/sales'
  sales-forecasts:
    action: send
    channel:
      $ref: '#/channels/sales-forecasts'
  buyers:
    action: send
    channel:
      $ref: '#/channels/buyers'
  deployment:
    action: send
    channel:
      $ref: '#/channels/deployment'
