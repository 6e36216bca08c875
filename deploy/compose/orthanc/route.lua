-- Send each new radiograph and CT image to kubnode.
local routed = { CR = true, DX = true, CT = true }

function OnStoredInstance(instanceId, tags, metadata, origin)
  if routed[tags['Modality']] and origin['RemoteAet'] ~= 'KUBNODE' then
    SendToModality(instanceId, 'kubnode')
  end
end
