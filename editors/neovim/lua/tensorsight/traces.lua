-- Starts, repeats, ends and forgets traces.
local clients = require("tensorsight.client")
local message = require("tensorsight.message")

local M = {}

local function finished(result)
  -- The server itself announces a trace that stopped early, and logs the whole summary.
  if not result.announced then
    message.brief(result.summary)
  end
  vim.api.nvim_exec_autocmds("User", { pattern = "TensorsightTraced", data = result, modeline = false })
end

--- `target` has a `uri`, and a `name` or a `position`.
function M.request(client, target)
  clients.execute(client, "trace", target, finished)
end

--- `name` is a class or function, or the file's own name for the script. Nil means the cursor.
function M.trace(name)
  local client = clients.attached()
  if not client then
    return
  end
  local target = { uri = vim.uri_from_bufnr(0) }
  if not name then
    target.position = vim.lsp.util.make_position_params(0, client.offset_encoding).position
  else
    target.name = name == vim.fn.expand("%:t") and vim.NIL or name
  end
  M.request(client, target)
end

function M.retrace()
  local client = clients.nearest()
  if client then
    clients.execute(client, "retrace", nil, finished)
  end
end

--- Ends the traces of every project.
function M.cancel()
  local running = vim.tbl_filter(require("tensorsight.status").is_running, clients.all())
  -- A trace that was only just asked for has no status yet.
  for _, client in ipairs(#running > 0 and running or { clients.nearest() }) do
    clients.execute(client, "cancel", nil, function(count)
      message.info(count > 0 and "trace cancelled" or "no trace is running")
    end)
  end
end

function M.clear()
  local client = clients.nearest()
  if client then
    clients.execute(client, "clear", nil, function()
      message.info("traces cleared")
    end)
  end
end

--- What `trace` accepts in the current buffer.
function M.target_names()
  local client = clients.of_buffer(0)
  local params = { textDocument = vim.lsp.util.make_text_document_params(0) }
  local response = client and client:request_sync("textDocument/codeLens", params, 2000, 0)
  return vim.tbl_map(function(lens)
    local target = lens.command.arguments[1]
    -- A named command has no space, and a comment's is what the file's own name traces.
    local name = target.name or (target.command and target.command:match("^%S+$"))
    return type(name) == "string" and name or vim.fn.expand("%:t")
  end, response and response.result or {})
end

return M
