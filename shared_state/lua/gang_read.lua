-- With `input.name`, that gang as its members stand now, or nothing.
-- Without, the records as a replica last saw them: of all gangs, or with `input.waiting` of those that wait.
--@include gang_record
if input.name then
  local gang, members = load_gang(input.name)
  if not gang then return end
  observe(gang, members)
  return pack({ now, gang, members })
end

local found = {}
for _, name in ipairs(input.waiting and call('SMEMBERS', WAITING_GANGS) or call('ZRANGE', GANGS, 0, -1)) do
  local record = call('HGET', GANG .. name, 'record')
  if record then found[#found + 1] = pack({ now, unpacked(record), {} }) end
end
return found
