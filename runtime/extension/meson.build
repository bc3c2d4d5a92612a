# These are not compiled here, but with each extension that a script builds.
embedded_extension = custom_target(
  output: 'embedded_extension.c',
  depfile: 'embedded_extension.d',
  command: [embed_files, 'EMBEDDED_EXTENSION', meson.current_source_dir(), '@OUTPUT@', '@DEPFILE@', '.h', '.hpp', '.cpp', '.def', '.ld'],
)
