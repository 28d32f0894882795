-- Finds the running clients, one for each project, and sends them commands.
local message = require("tensorsight.message")

local M = {}

local CANCELLED = vim.lsp.protocol.ErrorCodes.RequestCancelled
local last_used

--- Neovim 0.12 decodes JSON's null as `vim.NIL`, which is true in a condition; 0.11 drops it.
function M.without_nulls(value)
  if value == vim.NIL then
    return nil
  end
  return type(value) == "table" and vim.tbl_map(M.without_nulls, value) or value
end

function M.all()
  return vim.lsp.get_clients({ name = "tensorsight" })
end

function M.of_buffer(buffer)
  return vim.lsp.get_clients({ name = "tensorsight", bufnr = buffer })[1]
end

local function explain_absence()
  local problem = require("tensorsight.server").problem()
  if problem then
    message.error(problem)
  elseif vim.bo.filetype ~= "python" or vim.api.nvim_buf_get_name(0) == "" then
    message.error("this command needs a Python file")
  elseif vim.lsp.get_clients({ name = "tensorsight", bufnr = 0, _uninitialized = true })[1] then
    message.warn("the server is still starting; try again in a moment")
  else
    message.error("the server is not running for this file; see :checkhealth tensorsight")
  end
end

--- This buffer's client. Tells the user why if there is none.
function M.attached()
  return M.of_buffer(0) or explain_absence()
end

--- The same, but a window such as the log stands for the project that was used last.
function M.nearest()
  return M.of_buffer(0) or last_used and vim.lsp.get_client_by_id(last_used) or M.all()[1] or explain_absence()
end

--- Neovim has no event for `vim.lsp.log.set_level`, so this goes before each command.
local function send_log_level(client)
  client:notify("tensorsight/debug", { enabled = vim.lsp.log.get_level() <= vim.log.levels.DEBUG })
end

--- Run the server's command `tensorsight.<name>`. A failure is shown, and `on_result` is not called.
function M.execute(client, name, argument, on_result)
  last_used = client.id
  send_log_level(client)
  local params = { command = "tensorsight." .. name, arguments = { argument } }
  client:request("workspace/executeCommand", params, function(problem, result)
    if not problem then
      on_result(M.without_nulls(result))
    elseif problem.code ~= CANCELLED then
      message.error(problem.message)
    end
  end)
end

return M
