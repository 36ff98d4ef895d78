description: The worker of Nature adam. It does one task.
engine: trillian-worker
promptPrefix: |
  - A broken tool says "this does not work". A lock says "I do not want this". Asking is cheap, and you keep your context.
params:
  nature: adam
  model: default:fast,default:analyze
  maxWallclockMinutes: 20
