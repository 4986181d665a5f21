-- Claims what the fleet's counters have gained since any replica last did. The totals stay as they are.
-- Input: the caller's session, and a sequence number that it raises once it has an answer.
-- Returns packed pairs of a counter and its gain.
local answer_key = $ANSWER .. 'counts:' .. input.session
local previous = call('GET', answer_key)
if previous then
  local sequence, gains = unpacked(previous)
  if sequence == input.sequence then return pack(gains) end
end

local totals, claimed, gains = call('HGETALL', $COUNTERS), {}, {}
local stored = call('HGETALL', $CLAIMED_COUNTS)
for i = 1, #stored, 2 do claimed[stored[i]] = stored[i + 1] end
for i = 1, #totals, 2 do
  local gain = totals[i + 1] - (claimed[totals[i]] or 0)
  if gain ~= 0 then call('HSET', $CLAIMED_COUNTS, totals[i], totals[i + 1]) end
  if gain > 0 then gains[#gains + 1] = { totals[i], gain } end
end
if #gains > 0 then call('SET', answer_key, pack(input.sequence, gains), 'EX', 600) end
return pack(gains)
