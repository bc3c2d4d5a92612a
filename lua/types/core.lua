---@meta core
-- What runtime/bind gives the library's Lua half. Scripts cannot reach it.

---@class Recording

---@class core
---@field version string
---@field functions lunafuse becomes the module
---@field methods Tensor what a tensor is indexed in
---@field owning_metatable table
---@field borrowing_metatable table
---@field is_tensor fun(value: any): boolean
---@field describe fun(value: any): string
---@field raise fun(message: string)
---@field named fun(name: string, f: function): function
---@field fuse_as fun(name: string, f: function): function
---@field suggest fun(name: any, known: table<string, any>): string "; did you mean ...?", or ""
---@field source fun(path: string): string the text of a file under lua/
---@field promote fun(a: DType, b: DType): DType
---@field shares_memory fun(a: Tensor, b: Tensor): boolean
---@field explain fun(fused: function, ...: any): ExplainedStep[]
---@field record fun(f: function, ...: any): Recording, ...
---@field replay fun(recording: Recording)
---@field writes_to fun(recording: Recording, t: Tensor): boolean
---@field device_model fun(device: string): string
---@field time fun(device: string, cold: boolean, f: function, ...: any): number
---@field count_failed_experiment fun()
local core = {}

return core
