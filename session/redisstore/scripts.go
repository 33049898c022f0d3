package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// A script is the hash of its text. Each may run twice, and has its keys in one slot.
//
// A full Redis checks only a script's first write against maxmemory. So those
// that add a session start with SET, and are refused; those that must work
// regardless start with PEXPIRE.
type script string

var scripts = make(map[string]string)

func newScript(text string) script {
	hash := redis.NewScript(text).Hash()
	scripts[hash] = text
	return script(hash)
}

func (s script) cmd(ctx context.Context, keys []string, args ...any) *redis.Cmd {
	all := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", string(s), len(keys))
	for _, key := range keys {
		all = append(all, key)
	}
	return redis.NewCmd(ctx, append(all, args...)...)
}

// These scripts take a record and its index, then its member, last use and TTL.
const touchLua = `
local record, index, member, seen, ttl = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3]
local function touch()
	if redis.call('PEXPIRE', record, ttl, 'GT') == 0 and redis.call('EXISTS', record) == 0 then return false end
	if redis.call('ZADD', index, 'XX', 'GT', 'CH', seen, member) == 0 and not redis.call('ZSCORE', index, member) then return false end
	redis.call('PEXPIRE', index, ttl, 'GT')
	return true
end
`

var touchScript = newScript(touchLua + `return touch() and 1 or 0`)

// enrolScript also takes the data of a new session, and the prefix of the
// members to return. It answers the index's size, then members and scores.
var enrolScript = newScript(touchLua + `
local data, prefix, new = ARGV[4], ARGV[5], ARGV[4] ~= ''
if new then
	redis.call('SET', record, data, 'NX', 'PX', ttl)
	redis.call('ZADD', index, 'GT', seen, member)
elseif not touch() then
	return {'0'}
end
local count = redis.call('ZCARD', index)
if new then
	if count == 1 then redis.call('PEXPIRE', index, ttl) else redis.call('PEXPIRE', index, ttl, 'GT') end
end
local roll = {tostring(count)}
if prefix ~= '' then
	local all = redis.call('ZRANGE', index, 0, -1, 'WITHSCORES')
	for i = 1, #all, 2 do
		if all[i] ~= member and string.sub(all[i], 1, #prefix) == prefix then
			roll[#roll+1] = all[i]
			roll[#roll+1] = all[i+1]
		end
	end
end
return roll`)

// replaceScript takes a record and its index, then its member, the note and its TTL.
var replaceScript = newScript(`
local old = redis.call('GET', KEYS[1])
if not old or not redis.call('ZSCORE', KEYS[2], ARGV[1]) then return old == ARGV[2] and old end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
redis.call('ZREM', KEYS[2], ARGV[1])
return old`)

// updateScript takes a record, then its expected start and its new data.
var updateScript = newScript(`
local revision = redis.call('GETRANGE', KEYS[1], 0, #ARGV[1] - 1)
if revision == ARGV[1] then
	redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
	return 1
end
return revision == string.sub(ARGV[2], 1, #ARGV[1]) and 1 or 0`)

// These scripts take the expiry set and the anonymous queue, then their TTL.
const scheduleLua = `
local expiry, queue, ttl = KEYS[1], KEYS[2], ARGV[1]
local function add(key, ...)
	local extended = redis.call('PEXPIRE', key, ttl, 'GT')
	redis.call('ZADD', key, ...)
	if extended == 0 then redis.call('PEXPIRE', key, ttl, 'NX') end
end
`

// rescheduleScript also takes expiries and ids.
var rescheduleScript = newScript(scheduleLua + `
add(expiry, unpack(ARGV, 2))
return redis.call('PEXPIRE', queue, ttl, 'GT')`)

// scheduleScript also takes an expiry, an id, its place, whether it is new, the
// queue's limit, and the most to take off the queue. It answers those taken.
var scheduleScript = newScript(scheduleLua + `
local id, place, overflow = ARGV[3], ARGV[4], {}
add(expiry, ARGV[2], id)
if place ~= '0' then
	local excess = ARGV[5] == '1' and redis.call('ZCARD', queue) + 1 - tonumber(ARGV[6]) or 0
	if excess > 0 and not redis.call('ZSCORE', queue, id) then
		overflow = redis.call('ZRANGE', queue, 0, math.min(excess, tonumber(ARGV[7])) - 1)
		redis.call('ZREM', queue, unpack(overflow))
	end
	add(queue, place, id)
elseif ARGV[5] ~= '1' then
	redis.call('ZREM', queue, id)
end
return overflow`)

// claimScript takes the expiry set, then the time, the time to retry, a count,
// and how long the set must last.
var claimScript = newScript(`
redis.call('PEXPIRE', KEYS[1], ARGV[4], 'GT')
local due, later = redis.call('ZRANGE', KEYS[1], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, ARGV[3]), {}
for i, id in ipairs(due) do
	later[2*i-1] = ARGV[2]
	later[2*i] = id
end
if #due > 0 then redis.call('ZADD', KEYS[1], unpack(later)) end
return due`)

// appendScript takes the log, then its TTL, the position to trim to, and entries.
var appendScript = newScript(`
local extended, position = redis.call('PEXPIRE', KEYS[1], ARGV[1], 'GT'), nil
for i = 3, #ARGV do position = redis.call('XADD', KEYS[1], '*', 'e', ARGV[i]) end
if extended == 0 then redis.call('PEXPIRE', KEYS[1], ARGV[1], 'NX') end
if ARGV[2] ~= '' then redis.call('XTRIM', KEYS[1], 'MINID', ARGV[2]) end
return position`)

// timeScript takes the log, so that every node asks the same server.
var timeScript = newScript(`return redis.call('TIME')`)
