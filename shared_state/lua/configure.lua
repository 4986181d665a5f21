-- Stores the settings if those in Redis are still `input.replacing` (absent: none). Returns 1 if it did.
--@include changes
local stored = call('GET', $SETTINGS)
if stored == input.settings then return 1 end
if stored ~= (input.replacing or false) then return 0 end

call('SET', $SETTINGS, input.settings)
touch('config')
wake($WAKE_ALL)
publish_changes()
return 1
