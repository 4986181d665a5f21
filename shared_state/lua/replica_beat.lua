-- Renews a replica's lease, or gives it up, and removes what has outlived its use.
-- Returns the queues that exist, and the workers whose leases have run out while they could have renewed them.
--@include changes
local DAY, KEPT_REMOVALS = 86400000, 1000

local joined = call('ZADD', $REPLICAS, input.leaving and 0 or now + input.lease, input.name)
if call('ZREMRANGEBYSCORE', $REPLICAS, '-inf', now) + joined > 0 then
  touch('replicas')
  wake($WAKE_ALL)
end
if call('ZREMRANGEBYSCORE', $SEEN, '-inf', now - DAY) > 0 then touch('seen') end
call('SET', $FORMAT, $FORMAT_VERSION, 'NX')

-- A gap between beats may have been an outage, in which no worker could renew.
local pulse = call('HMGET', $PULSE, 'beat', 'calm_since')
local calm_since = tonumber(pulse[2])
if not calm_since or math.abs(now - pulse[1]) > input.gap then calm_since = now end
call('HSET', $PULSE, 'beat', now, 'calm_since', calm_since)

local surplus = math.min(call('ZCARD', $GONE) - KEPT_REMOVALS, 2000)
if surplus > 0 then
  local oldest = call('ZPOPMIN', $GONE, surplus)
  for i = 1, #oldest, 2 do
    if call('ZSCORE', $CHANGES, oldest[i]) == oldest[i + 1] then call('ZREM', $CHANGES, oldest[i]) end
  end
  call('SET', $FLOOR, digits(oldest[#oldest]))
end

local queues = call('SMEMBERS', $INDEXED)
for _, key in ipairs(call('SMEMBERS', $RQ_QUEUES)) do queues[#queues + 1] = key:sub(#$RQ_QUEUE + 1) end
local lapsed = now - calm_since >= input.worker_lease and call('ZRANGE', $WORKERS, '-inf', now, 'BYSCORE') or {}
publish_changes()
return { queues, lapsed }
