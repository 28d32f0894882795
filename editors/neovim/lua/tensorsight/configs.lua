-- Lets a running client see the project's config files, for their findings, fixes and unsaved text.
local clients = require("tensorsight.client")

local M = {}

local EXTENSIONS = { yaml = true, yml = true, json = true, toml = true }
-- The server takes a larger file for data.
local MAX_BYTES = 128 * 1024

function M.is_config(buffer)
  return EXTENSIONS[vim.fn.fnamemodify(vim.api.nvim_buf_get_name(buffer), ":e")] ~= nil
end

local function is_wanted(buffer)
  return vim.api.nvim_buf_is_loaded(buffer)
    and vim.bo[buffer].buftype == ""
    and M.is_config(buffer)
    and vim.api.nvim_buf_get_offset(buffer, vim.api.nvim_buf_line_count(buffer)) <= MAX_BYTES
end

local function has_own_k()
  return vim.fn.maparg("K", "n", false, true).buffer == 1
end

function M.attach(buffer)
  for _, client in ipairs(is_wanted(buffer) and clients.all() or {}) do
    local is_inside = vim.fs.relpath(client.root_dir or vim.fn.getcwd(), vim.api.nvim_buf_get_name(buffer))
    if is_inside and not client.attached_buffers[buffer] then
      vim.api.nvim_buf_call(buffer, function()
        local had_k = has_own_k()
        vim.lsp.buf_attach_client(buffer, client.id)
        -- Neovim gives `K` to any client that has hovers, and this one has none here.
        if has_own_k() and not had_k then
          vim.cmd("nunmap <buffer> K")
        end
      end)
    end
  end
end

function M.attach_all()
  vim.iter(vim.api.nvim_list_bufs()):each(M.attach)
end

return M
