"""Answers in Redis, for the workers of many machines.

A key's head is a JSON string and an answer's batches are a stream. Every operation is one Lua script,
so it is atomic, takes one round trip for all answers, and uses the server's clock for leases.
"""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import Any

from ..._vocabulary.errors import AnswerStoreError, ConfigError
from .store import LEASE, LONGEST_LEASE, PAGE_SIZE, STORE_TIMEOUT, Head, Receipt, RecordBatch, Stage, Update

# The number is the version of the layout.
_HEAD_PREFIX = "streamfold:1:key:"
_BATCHES_PREFIX = "streamfold:1:answer:"
# The ids of a key's replaced answers, by the time at which each will have expired.
_EARLIER_PREFIX = "streamfold:1:earlier:"

_COMMON = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local keep, longest_lease = unpack(cjson.decode(ARGV[1]))

local function load(key)
    local text = redis.call('GET', key)
    return text and cjson.decode(text)
end

local function is_held(head)
    local left = head.held_until - now
    return left > 0 and (head.status == 'reserved' or head.status == 'live' and left <= longest_lease)
end

-- A server that has just started may lack a live answer, which its producer is about to write again.
local function is_starting()
    local info = redis.pcall('INFO', 'server')
    return type(info) == 'string' and info:find('uptime_in_seconds:[01]\\r') ~= nil
end

local function new_head(id)
    return {id = id, length = 0, stop_requested = false}
end

local function id_after(head, id)
    if not head or id > head.id then return id end
    return string.format('%012x', tonumber(head.id:sub(1, 12), 16) + 1) .. id:sub(13)
end

local function save(key, head, status, lease)
    head.status, head.held_until = status, lease > 0 and now + lease or 0
    redis.call('SET', key, cjson.encode(head), 'PX', lease + keep)
end

local function describe(head)
    return head and {head.id, head.status, head.length, head.stop_requested, is_held(head)}
end
"""
_CLAIM = """
local id, status, lease, adopt, after = ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5] == '1', ARGV[6]
local head = load(KEYS[1])
if not (head and adopt and head.status == 'reserved') then
    if head and (is_held(head) or after and after ~= head.id) then return cjson.encode(false) end
    if is_starting() then return false end
    if head then
        redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, now)
        redis.call('ZADD', KEYS[2], now + keep, head.id)
        redis.call('PEXPIRE', KEYS[2], keep)
    end
    head = new_head(id_after(head, id))
end
save(KEYS[1], head, status, lease)
return cjson.encode(describe(head))
"""
_REDEEM = """
local head = load(KEYS[1])
if not head or head.id ~= ARGV[2] or head.status ~= 'reserved' or head.stop_requested then
    return cjson.encode(false)
end
save(KEYS[1], head, 'live', tonumber(ARGV[3]))
return cjson.encode(true)
"""
_WRITE = """
local function apply(key, stream, id, start, last_event, data, is_last)
    local head = load(key)
    if head and head.id == id then
        if head.status == 'ended' then return {head.length, head.stop_requested} end
        if head.length > 0 and redis.call('EXISTS', stream) == 0 then head.length = 0 end
    elseif head and (is_held(head) or head.id > id) then
        return false
    else
        redis.call('DEL', stream)
        head = new_head(id)
    end
    if data ~= '' and start == head.length then
        redis.call('XADD', stream, last_event .. '-0', 'data', data)
        head.length = last_event
    end
    local ended = is_last and head.length == last_event
    local lease = ended and 0 or tonumber(ARGV[2])
    save(key, head, ended and 'ended' or 'live', lease)
    redis.call('PEXPIRE', stream, lease + keep)
    return {head.length, head.stop_requested}
end

local receipts = {}
for i, update in ipairs(cjson.decode(ARGV[3])) do
    receipts[i] = apply(KEYS[2 * i - 1], KEYS[2 * i], unpack(update))
end
return cjson.encode(receipts)
"""
_HEADS = """
local heads, all_held = {}, true
for i, key in ipairs(KEYS) do
    local head = load(key)
    heads[i], all_held = describe(head), all_held and head and is_held(head)
end
if not all_held and is_starting() then return false end
return cjson.encode(heads)
"""
_READ = f"""
local pages = {{}}
for i, after in ipairs(cjson.decode(ARGV[2])) do
    pages[i] = {{}}
    for j, entry in ipairs(redis.call('XRANGE', KEYS[i], after .. '-1', '+', 'COUNT', {PAGE_SIZE})) do
        pages[i][j] = {{tonumber(string.match(entry[1], '%d+')), entry[2][2]}}
    end
end
return cjson.encode(pages)
"""
_REQUEST_STOP = """
local head = load(KEYS[1])
if head and head.id == ARGV[2] then
    head.stop_requested = true
    if head.status == 'reserved' then head.held_until = 0 end
    redis.call('SET', KEYS[1], cjson.encode(head), 'KEEPTTL')
end
return cjson.encode(true)
"""
_DELETE = f"""
local head, ids = load(KEYS[1]), redis.call('ZRANGE', KEYS[2], 0, -1)
if head then table.insert(ids, head.id) end
for _, id in ipairs(ids) do redis.call('DEL', '{_BATCHES_PREFIX}' .. id) end
redis.call('DEL', KEYS[2])
save(KEYS[1], new_head(id_after(head, ARGV[2])), 'ended', tonumber(ARGV[3]))
return cjson.encode(true)
"""


class RedisStore:
    interval = 0.025

    def __init__(self, url: str, keep: float) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ConfigError("answers in Redis need the extra: pip install 'streamfold[redis]'") from None
        try:
            client = redis.Redis.from_url(
                url,
                socket_timeout=STORE_TIMEOUT,
                socket_connect_timeout=STORE_TIMEOUT,
                # A claim whose reply was lost must not be sent again; reads and writes are retried above.
                retry=Retry(NoBackoff(), 0),
                # Each request thread may need one, and an exhausted pool fails instead of waiting.
                max_connections=2**31,
            )
        except ValueError:
            # The library's message may quote a part of the password.
            raise ConfigError("the Redis URL is not valid: write redis://:password@host:port/0") from None
        self._failures = (redis.RedisError, OSError)
        self._limits = json.dumps([_milliseconds(keep), _milliseconds(LONGEST_LEASE)])
        scripts = (_CLAIM, _REDEEM, _WRITE, _HEADS, _READ, _REQUEST_STOP, _DELETE)
        self._scripts = {script: client.register_script(_COMMON + script) for script in scripts}

    def claim(
        self, key: str, answer_id: str, status: Stage, lease: float, *, adopt: bool, after: str | None = None
    ) -> Head | None:
        keys = [_HEAD_PREFIX + key, _EARLIER_PREFIX + key]
        condition = [] if after is None else [after]
        fields = self._run(_CLAIM, keys, answer_id, status, _milliseconds(lease), int(adopt), *condition)
        return Head(*fields) if fields else None

    def redeem(self, key: str, answer_id: str) -> bool:
        return bool(self._run(_REDEEM, [_HEAD_PREFIX + key], answer_id, _milliseconds(LEASE)))

    def write(self, updates: Sequence[Update]) -> list[Receipt | None]:
        keys = []
        for update in updates:
            keys += [_HEAD_PREFIX + update.key, _BATCHES_PREFIX + update.answer_id]
        receipts = self._run(_WRITE, keys, _milliseconds(LEASE), json.dumps([row[1:] for row in updates]))
        return [Receipt(*fields) if fields else None for fields in receipts]

    def heads(self, keys: Sequence[str]) -> list[Head | None]:
        heads = self._run(_HEADS, [_HEAD_PREFIX + key for key in keys])
        return [Head(*fields) if fields else None for fields in heads]

    def read(self, positions: Sequence[tuple[str, int]]) -> list[list[RecordBatch]]:
        streams = [_BATCHES_PREFIX + answer_id for answer_id, _ in positions]
        pages = self._run(_READ, streams, json.dumps([after for _, after in positions]))
        return [[RecordBatch(*fields) for fields in page] for page in pages]

    def request_stop(self, key: str, answer_id: str) -> None:
        self._run(_REQUEST_STOP, [_HEAD_PREFIX + key], answer_id)

    def delete(self, key: str, marker_id: str) -> None:
        self._run(_DELETE, [_HEAD_PREFIX + key, _EARLIER_PREFIX + key], marker_id, _milliseconds(LEASE))

    def _run(self, script: str, keys: list[str], *arguments: str | int) -> Any:
        # One JSON reply, because redis-py parses a nested reply in Python, many times slower.
        try:
            while (reply := self._scripts[script](keys, [self._limits, *arguments])) in (None, False):
                time.sleep(0.05)  # the server is starting
        except self._failures as error:
            raise AnswerStoreError(f"cannot use the answers in Redis: {error}") from error
        return json.loads(reply)


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
