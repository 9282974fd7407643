"""The Lua scripts of the Redis store. Scripts do not roll back, so each checks its preconditions before writing.

At maxmemory, Redis rejects only a script's first write, and only if that write can allocate memory. So a script
runs completely or not at all, and one that starts with a deletion still runs.
"""

OK, STALE, LOCKED = 0, 1, 2

# The last two KEYS and the last ARGV belong to `redis_session`, which describes them.
_PRECONDITIONS = f"""
local witnesses = table.remove(KEYS)
local clock = table.remove(KEYS)
local session = cjson.decode(table.remove(ARGV))
local replication = redis.call('INFO', 'replication')
if string.find(replication, 'role:slave', 1, true) then return redis.error_reply('READONLY This node is a replica.') end
local replid, epoch, fence, lock = unpack(redis.call('HMGET', clock, 'replid', 'epoch', 'fence', 'lock'))
local current_replid = string.match(replication, 'master_replid:(%x+)') or ''
fence = fence or ''
local function get_count(name) return tonumber(name and redis.call('HGET', clock, name) or 0) end
if (lock or '') ~= session.lock then return {{{LOCKED}}} end
if (session.fence or fence) ~= fence or get_count(session.epoch) < session.count then return {{{STALE}}} end
"""
_RESPONSE = f"return {{{OK}, current_replid, fence, epoch or '', get_count(epoch), result}}"

# KEYS: any key. ARGV: a read command, then its arguments after the key.
READ = f"{_PRECONDITIONS} local result = redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2)) {_RESPONSE}"


def _build_write_script(body: str) -> str:
    """Run `body` if the session's preconditions hold, and count the write unless `body` returns 0."""
    return f"""{_PRECONDITIONS}
local result = (function() {body} return 1 end)()
if result == 1 then
  if replid ~= current_replid then
    epoch = session.new_epoch
    redis.call('HSET', clock, 'replid', current_replid, 'epoch', epoch)
  end
  redis.call('HINCRBY', clock, epoch, 1)
  if #session.witnesses > 0 then redis.call('ZADD', witnesses, 'GT', unpack(session.witnesses)) end
end
{_RESPONSE}
"""


READ_CLOCK = "return redis.call('HGETALL', KEYS[1])"
READ_WITNESSES = "return redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')"
# KEYS: witnesses. ARGV: count, member. The ZREM removes nothing, and lets the script run at maxmemory.
ADD_WITNESS = "redis.call('ZREM', KEYS[1], '') redis.call('ZADD', KEYS[1], 'GT', ARGV[1], ARGV[2])"
# KEYS: clock, witnesses. ARGV: the new fencing token.
LOCK = "redis.call('DEL', KEYS[1], KEYS[2]) redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'lock', ARGV[1])"
UNLOCK = _build_write_script("redis.call('HDEL', clock, 'lock')")
# KEYS: lease. ARGV: owner, milliseconds (0 releases it).
SET_LEASE = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])
if ARGV[2] ~= '0' then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
return 1
"""
# KEYS: those to delete.
CLEAR = _build_write_script("redis.call('UNLINK', unpack(KEYS))")
# KEYS: sources. ARGV: their names.
ADD_SOURCES = _build_write_script("redis.call('SADD', KEYS[1], unpack(ARGV))")
# KEYS: offsets, segments. ARGV: stream, expected offset or '', new offset, segment name, segment.
APPEND = _build_write_script("""
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[2], ARGV[4], ARGV[5])
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
""")
# KEYS: key index, blob. ARGV: key, value, and for COMPARE_AND_SWAP the expected value, if there is one.
_PUT = "redis.call('SET', KEYS[2], ARGV[2]) redis.call('ZADD', KEYS[1], 0, ARGV[1])"
PUT = _build_write_script(_PUT)
COMPARE_AND_SWAP = _build_write_script(f"if redis.call('GET', KEYS[2]) ~= (ARGV[3] or false) then return 0 end {_PUT}")
# KEYS: key index, blobs. ARGV: the blobs' keys.
DELETE = _build_write_script("redis.call('UNLINK', unpack(KEYS, 2)) redis.call('ZREM', KEYS[1], unpack(ARGV))")
# KEYS: segments or version index. ARGV: the fields to delete.
DELETE_FIELDS = _build_write_script("redis.call('HDEL', KEYS[1], unpack(ARGV))")
# KEYS: version index. ARGV: post, version, post, version, ...
UPSERT_MAX_VERSIONS = _build_write_script("""
for i = 1, #ARGV, 2 do
  if (redis.call('HGET', KEYS[1], ARGV[i]) or '') < ARGV[i + 1] then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
  end
end
""")
# KEYS: version index. ARGV: exclusive upper bound, inclusive lower bound, then posts.
# An entry may have been updated since it was read.
DROP_VERSION_RANGE = _build_write_script("""
for i = 3, #ARGV do
  local version = redis.call('HGET', KEYS[1], ARGV[i])
  if version and ARGV[2] <= version and version < ARGV[1] then redis.call('HDEL', KEYS[1], ARGV[i]) end
end
""")
