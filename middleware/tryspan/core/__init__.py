"""The kernel: values, the clock, a call's journal, and the chain. It knows no provider and no HTTP client."""
