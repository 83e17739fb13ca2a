"""The one operation on Valkey or Redis: change some entries of a table, if those that were read are unchanged.

A table is one hash, so that a cluster keeps it on one node and moves it whole. A field holds `[expiry, value]`.
"""

from __future__ import annotations

import hashlib
import re
import secrets
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..options import needs_extra

with needs_extra("redis"):
    import redis
    from redis.backoff import NoBackoff
    from redis.exceptions import NoScriptError, RedisClusterException, ResponseError
    from redis.retry import Retry

REPLY_SECONDS = 0.1
CONNECT_SECONDS = 0.5
CHECK, REFRESH, DROP = b"", b"?", b"-"
"""What to do with an entry, other than to write it. One that is only refreshed may differ, and the rest goes ahead."""

_SCRIPT = """
local key, FAR, LEASE = KEYS[1], 1e15, '~lease'
local as_of, token, wants_lease = tonumber(ARGV[1]), ARGV[2], ARGV[3] == '1'
local function whole(number) return string.format('%.0f', math.ceil(number)) end
local function expiry(entry) return tonumber(string.match(entry, '^%[([^,]*)')) or 0 end

local life = redis.call('PTTL', key)
if redis.call('TYPE', key).ok ~= 'hash' then
  life = 0
  redis.call('DEL', key)
  redis.call('HSET', key, LEASE, '')
end
-- TIME is in none of the ACL categories read, write and scripting, but an expiry tells the time too.
redis.call('PEXPIREAT', key, whole(FAR))
local ms = FAR - redis.call('PTTL', key)
local now, ends = ms / 1000, ms + life

local lease = redis.call('HGET', key, LEASE) or ''
local is_free = expiry(lease) <= now or string.find(lease, token, 1, true)
local holds, reply = is_free and math.abs(now - as_of) < 0.5, {ms, 0, is_free and 0 or 1}
for i = 4, #ARGV, 3 do
  local entry = redis.call('HGET', key, ARGV[i]) or ''
  if expiry(entry) <= as_of then entry = '' end
  if (entry == '' and '' or string.sub(redis.sha1hex(entry), 1, 16)) ~= ARGV[i + 1] then
    holds = holds and ARGV[i + 2] == '?'
    table.insert(reply, ARGV[i])
    table.insert(reply, entry)
  end
end

if holds then
  local added = 0
  for i = 4, #ARGV, 3 do
    if ARGV[i + 2] == '-' then
      redis.call('HDEL', key, ARGV[i])
    elseif #ARGV[i + 2] > 1 then
      added = added + redis.call('HSET', key, ARGV[i], ARGV[i + 2])
      ends = math.max(ends, 1000 * expiry(ARGV[i + 2]))
    end
  end
  if added > 0 then -- fields have no expiry of their own, so each new one pays for a look at some others
    local some = redis.call('HSCAN', key, whole(ms), 'COUNT', 10 * added)[2]
    for i = 1, #some, 2 do
      if expiry(some[i + 1]) < now then redis.call('HDEL', key, some[i]) end
    end
  end
  reply[2] = 1
end

if is_free and not holds and wants_lease then
  redis.call('HSET', key, LEASE, string.format('[%.3f,"%s"]', now + 0.1, token))
elseif is_free then
  redis.call('HDEL', key, LEASE)
end
if life < 0 then redis.call('PERSIST', key) else redis.call('PEXPIREAT', key, whole(ends)) end
return reply
"""


def _sha1(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


_SCRIPT_ID = _sha1(_SCRIPT.encode())


class Change(NamedTuple):
    name: str
    held: bytes
    """What the entry is believed to be. Empty: there is none, or it has expired."""
    action: bytes
    """`CHECK`, `REFRESH`, `DROP` or the new entry."""


class Swap(NamedTuple):
    is_done: bool
    is_held_off: bool
    """By another process's lease."""
    newer: dict[str, bytes]
    """The entries that were not as believed."""


class Server:
    """For one thread of one process. It connects on first use."""

    def __init__(self, url: str, prefix: str, skew: float = 0.0) -> None:
        self.skew, self._prefix, self._token = skew, prefix, secrets.token_hex(6)
        self._url = re.sub("^valkey", "redis", url.strip())
        self._options: dict[str, Any] = {
            "socket_timeout": REPLY_SECONDS,
            "socket_connect_timeout": CONNECT_SECONDS,
            "retry": Retry(NoBackoff(), 0),
            "encoding_errors": "surrogatepass",
            # No greeting but AUTH, since an ACL may refuse the others and log them.
            "protocol": 2,
            **dict.fromkeys(["driver_info"] if hasattr(redis, "DriverInfo") else ["lib_name", "lib_version"]),
        }
        try:
            self._first = redis.from_url(self._url, **self._options)
        except ValueError:
            raise ValueError("state must be a URL such as redis://host:6379/0, rediss://... or unix://...") from None
        self._client: Any = None

    def now(self) -> float:
        """The server's time, which is the only one that all machines agree on."""
        return time.time() + self.skew

    def swap(self, scope: str, now: float, changes: Iterable[Change], *, lease: bool) -> Swap:
        """Make all the changes or none. `now`, at which they were worked out, must be close to the server's time.

        With `lease`, a refusal holds off other processes until this one's next swap, or for 0.1 s.
        """
        if self._client is None:
            self._connect()
        words = [word for name, held, action in changes for word in (name, held and _sha1(held)[:16], action)]
        arguments = (1, self._prefix + scope, now, self._token, int(lease), *words)
        sent = time.time()
        try:
            milliseconds, is_done, is_leased, *newer = self._client.evalsha(_SCRIPT_ID, *arguments)
        except NoScriptError:
            milliseconds, is_done, is_leased, *newer = self._client.eval(_SCRIPT, *arguments)
        except RedisClusterException:  # no known node answers, but the URL may lead to a new one
            self._connect()
            raise
        # The server read its clock while the request was out, so the skew changes only as far as that proves it wrong.
        self.skew = min(max(self.skew, milliseconds / 1000 - time.time()), (milliseconds + 1) / 1000 - sent)
        names = (name.decode(errors="surrogatepass") for name in newer[::2])
        return Swap(bool(is_done), bool(is_leased), dict(zip(names, newer[1::2], strict=True)))

    def close(self) -> None:
        (self._client or self._first).close()

    def _connect(self) -> None:
        """Find out whether it is a cluster, which refuses keys of two slots at once. INFO would need a wider ACL."""
        try:
            self._first.exists(self._prefix + "{a}", self._prefix + "{b}")
            self._client = self._first
        except ResponseError as error:
            if "same slot" not in str(error):  # redis 5 has no class for it
                raise
            self._first.close()
            self._client = redis.RedisCluster.from_url(self._url, require_full_coverage=False, **self._options)
