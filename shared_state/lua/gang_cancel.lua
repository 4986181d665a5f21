-- Cancels every member of gang `input.name` that has not ended. Returns the gang, or nothing if there is none.
--@include gang_changes
local gang, members = load_gang(input.name)
if not gang then return end

observe(gang, members)
if is_live(gang) then
  dismiss(gang, members, 0, 'its gang was canceled')
  gang.state, gang.reason, gang.message = 'canceled', nil, nil
end
save_gang(gang, members)
finish()
return pack({ now, gang, members })
