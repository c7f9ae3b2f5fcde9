package main

// With cgo, Pebble's cache comes from malloc. glibc would spread it over eight arenas for each core, each of which keeps
// what it has once held, so a node would outgrow --memory. The limit must be set before the runtime starts its threads.

/*
#include <malloc.h>

__attribute__((constructor)) static void useOneArena(void) {
#ifdef M_ARENA_MAX
	mallopt(M_ARENA_MAX, 1);
#endif
}
*/
import "C"
