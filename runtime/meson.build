subdir('core')

core_lib = static_library('core', core_sources, include_directories: internal_includes, pic: true)
