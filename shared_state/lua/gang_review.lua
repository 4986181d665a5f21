-- Looks at the gangs whose turn it is: expires them, notes their end, and in time removes their records.
-- Returns whether more are due, and the name and message of each that gave up members.
--@include gang_changes
local effort, given_up = 2 * $MAX_BATCH, {}
while effort > 0 do
  local name = call('ZRANGE', GANGS, '-inf', digits(now), 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not name then break end
  local gang, members = load_gang(name)
  if gang and is_live(gang) then
    local earlier_reason = gang.reason
    effort = effort - #members
    review(gang, members)
    save_gang(gang, members)
    if gang.reason ~= earlier_reason then given_up[#given_up + 1] = { name, gang.message } end
  else
    call('DEL', GANG .. name)
    call('ZREM', GANGS, name)
    call('SREM', WAITING_GANGS, name)
  end
  effort = effort - 5
end
finish()
return { effort <= 0 and 1 or 0, given_up }
