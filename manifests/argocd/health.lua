-- The health of any agentmoor kind. Argo CD runs it without the string library.
if obj.spec ~= nil and obj.spec.suspend then
  return {status = "Suspended", message = "spec.suspend is true"}
end
if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "Waiting for the operator"}
end

local conditions = {}
for _, condition in ipairs(obj.status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready or {message = "Waiting for the operator"}

local status = "Progressing"
if ready.reason == "AwaitingApproval" then
  status = "Suspended"
elseif conditions.Stalled ~= nil or ready.reason == "Drifted" then
  status = "Degraded"
elseif ready.status == "True" then
  status = "Healthy"
end
return {status = status, message = ready.message}
