# The BuildGrid of scripts/farm, which fills in the words between at signs.
server:
  - !channel
    address: "127.0.0.1:@PORT@"
    insecure-mode: true
authorization:
  method: none
monitoring:
  enabled: false
# Each step in flight holds a thread.
thread-pool-size: 2000
connections:
  - !sql-connection &database
    connection-string: "@DATABASE@"
    pool-size: 20
    pool-timeout: 60
storages:
  - !disk-storage &blobs
    path: cas
schedulers:
  - !sql-scheduler &scheduler
    sql: *database
    storage: *blobs
    # A lost worker's steps are queued again after this many seconds. The default is 600.
    bot-session-keepalive-timeout: 15
    session-expiry-timer-interval: 2
    poll-interval: 0.05
    bot-poll-interval: 0.05
    # A worker that ends a step takes the next one in the same call.
    proactive-fetch-to-capacity: true
    proactive-fetch-full-queue: true
    assigners:
      - !priority-age-assigner
        count: 1
        interval: 0.05
        failure-backoff: 0.2
    property-set: !dynamic-property-set
      # Steps may say what they need, and these workers take them all.
      wildcard-property-keys: [memory_gb]
instances:
  - name: ""
    services:
      - !execution
        scheduler: *scheduler
      - !cas
        storage: *blobs
      - !bytestream
        storage: *blobs
