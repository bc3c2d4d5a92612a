#include "cuda/conv/epilogue.h"

#include "cuda/program_source.h"

void conv_epilogue_write(Text *source, const ConvEpilogue *epilogue) {
  text_append(source,
              "#include \"conv/epilogue.cuh\"\n"
              "struct Epilogue {\n"
              "  using Staged = %s;\n"
              "  using Offset = %s;\n"
              "  static constexpr TileWalk WALK = ",
              dtype_name(epilogue->staged), epilogue->wide ? "i64" : "i32");
  write_integers(source, &epilogue->walk, sizeof epilogue->walk);
  text_append(source, ";\n};\n");
}
