"""The store on Valkey or Redis, for `state=`. Nothing here is imported without it."""
