embedded_lua = custom_target(
  output: 'embedded_lua.c',
  depfile: 'embedded_lua.d',
  command: [embed_files, 'EMBEDDED_LUA', meson.current_source_dir(), '@OUTPUT@', '@DEPFILE@', '.lua'],
)
