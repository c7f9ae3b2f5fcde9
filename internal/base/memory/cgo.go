//go:build cgo

package memory

// cacheInC says that Pebble takes its cache and memtables from C's malloc, which the Go runtime's limit does not count.
// The Go tool turns cgo on wherever it finds a C compiler.
const cacheInC = true
