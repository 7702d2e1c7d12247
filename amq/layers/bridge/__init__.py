"""Mail between machines, over NATS JetStream. The server only carries: every promise is kept by the two ends."""
