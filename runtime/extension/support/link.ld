/* Takes the static constructors of the extension's own source out of those that the loader runs. */
SECTIONS {
  .lunafuse_constructors : ALIGN(8) {
    HIDDEN(lunafuse_first_constructor = .);
    KEEP(*/extension.o(.init_array*))
    HIDDEN(lunafuse_end_of_constructors = .);
  }
}
INSERT BEFORE .init_array;
