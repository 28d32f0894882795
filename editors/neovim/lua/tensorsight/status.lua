-- Keeps what each server last said about its traces.
local clients = require("tensorsight.client")

local M = {}

local DEVICES = { cuda = "CUDA", simulated = "simulated CUDA", cpu = "CPU" }
local UNFINISHED = { partial = "stopped early", failed = "failed" }
local by_client = {}

--- The handler of `tensorsight/status`.
function M.receive(_, status, context)
  status = clients.without_nulls(status)
  by_client[context.client_id] = status
  local client = vim.lsp.get_client_by_id(context.client_id)
  for buffer in pairs(client and client.attached_buffers or {}) do
    if not require("tensorsight.configs").is_config(buffer) then
      require("tensorsight.decorations").refresh_lenses(buffer)
    end
  end
  if client and status.state ~= "running" then
    require("tensorsight.model").refresh(client)
  end
  vim.api.nvim_exec_autocmds("User", { pattern = "TensorsightStatus", data = status, modeline = false })
  vim.cmd.redrawstatus({ bang = true })
end

function M.of_client(client)
  return by_client[client.id] or { state = "idle" }
end

function M.is_running(client)
  return M.of_client(client).state == "running"
end

function M.of_buffer(buffer)
  local client = clients.of_buffer(buffer)
  return client and M.of_client(client)
end

local function outcome(status)
  local count = status.findings or 0
  if count == 0 then
    return UNFINISHED[status.status] or "no findings"
  end
  return count == 1 and "1 finding" or count .. " findings"
end

--- The server's own summary can hold a whole reason, which is too long for a statusline.
function M.text(status)
  if not status then
    return ""
  elseif status.state == "idle" then
    return "Tensorsight"
  elseif status.state == "running" then
    return ("Tracing %s…"):format(status.target)
  end
  -- A trace that failed ran on no device.
  local device = status.status ~= "failed" and DEVICES[status.device]
  return ("%s: %s%s"):format(status.target, outcome(status), device and " · " .. device or "")
end

return M
