-- Reads the samples of kinds that were added to at or after `input.since`, skipping `input.skip` of them.
local kinds = call('ZRANGE', $KINDS, input.since, '+inf', 'BYSCORE', 'LIMIT', input.skip, input.page)
local histories = {}
for i, kind in ipairs(kinds) do
  histories[i] = { kind, '[' .. table.concat(call('LRANGE', $HISTORY .. kind, 0, -1), ',') .. ']' }
end
return { now, histories }
