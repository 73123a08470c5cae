"""NATS JetStream: the log, the work queues and the loops that consume them."""
