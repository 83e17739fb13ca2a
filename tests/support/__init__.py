"""What the tests share: one way to call every SDK, loopback servers, and scripted limits."""
