"""Where an SDK's HTTP client meets the chain: the stand-in client, the transport, and deadlines on sockets."""
