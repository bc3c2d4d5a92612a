-- Builds the Lua module from this folder: luarocks --lua-version 5.4 make
rockspec_format = "3.0"
package = "lunafuse"
version = "dev-1"
source = { url = "git+file://." } -- required, but `make` never fetches it
description = {
  summary = "Tensors and fused kernels on a GPU or the CPU",
  detailed = "Needs meson, pkg-config, libzip and jansson; docs/installing.md has the details.",
}
supported_platforms = { "linux" }
dependencies = { "lua ~> 5.4" }
build = {
  type = "command",
  build_command = "meson setup build-rock -Dcommand=disabled -Dtests=disabled"
    .. " && ninja -C build-rock lunafuse.so",
  install = { lib = { lunafuse = "build-rock/lunafuse.so" } },
  copy_directories = { "docs" },
}
